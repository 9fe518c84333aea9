"""What a launch and a test mean in each tier.

executor                          what every tier must answer
virtual, interpreter, hardware    one module for each tier, with its `Executor`
on_cpu                            what the tiers without a GPU share
compiling, autotune               how Triton's `compile` and its autotuner are handed to an executor
canary                            whether this torch and Triton can target the GPU at all
"""
