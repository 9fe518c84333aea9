"""The processes of an environment: the zygote, and the pytest run that gives each test its verdict.

zygote, main                               how a runner starts
session, collection, takeover              the pytest plugins of every run; `collect_only` is for `doctor`
verdicts, reporter, kernel_records         from what pytest saw to a result
library_warnings, front_end_clock          what else is noted about a test
children, child, journal, commands         a test's other processes, with `startup/` and `sent_tensors`
vendor_tools, tool_answers, nvml           `nvidia-smi` and its like, for a virtual GPU
file_guards, file_calls                    watching the files that a suite uses, for the two lines below
private_files, mirrors, stashed_files      keeping what it saves on a CPU tier to its runner
straying, loaded_files                     noting what it reads outside its project
"""
