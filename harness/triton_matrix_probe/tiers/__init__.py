"""What a launch and a test mean in each tier.

executor                          what every tier must answer
virtual, interpreter,             one module for each tier, with its `Executor`
emulator, hardware
on_cpu                            what the tiers without a GPU share
compiling, launching, autotune    how Triton's `compile`, launcher and autotuner are handed to an executor
each_config                       runs a test with every autotune config
miscompiles                       whether the compiler is to blame for what failed on the emulator
canary                            whether this torch and Triton can target the GPU at all
"""
