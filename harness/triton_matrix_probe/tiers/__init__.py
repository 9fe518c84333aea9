"""What a launch and a test mean in each tier.

executor                          what every tier must answer
virtual, interpreter,             one module for each tier, with its `Executor`
emulator, other_gpu, hardware
on_cpu                            what the tiers without a GPU share
compiling, launching, autotune    how Triton's `compile`, launcher and autotuner are handed to an executor
later_configs                     which autotune configs a virtual GPU need not assemble
disguise, card_binaries           what a real GPU says it is, and what it loads, when it stands in for another
choices                           has a rerun's autotuners pick what they picked on the GPU
real_timings                      notices when the suite times something on a real GPU
each_config                       runs a test with every autotune config
miscompiles                       whether the compiler is to blame for what failed on the emulator
leeway                            what else a correct compiler might have made of such a launch
last_bits                         whether a test that fails on the emulator does so by the last bits of floats alone
canary                            whether this torch and Triton can target the GPU at all
"""
