"""The other processes that a test starts.

commands, startup/                         leading a new Python back to its test
child, sent_tensors                        what that Python, or a fork, then does
children                                   what it all means for the test's result
vendor_tools, tool_answers, nvml           `nvidia-smi` and its like, for a virtual GPU
"""
