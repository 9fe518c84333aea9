"""The processes of an environment: the zygote, and the pytest run that gives each test its verdict.

zygote, main                               how a runner starts
session, collection, takeover, garbage     the pytest plugins of every run; `collect_only` is for `doctor`
verdicts, reporter, kernel_records         from what pytest saw to a result
cases                                      the parameters of each test, for a sample
leftovers                                  when the next file needs a new process
library_warnings, front_end_clock          what else is noted about a test
processes/                                 the other Pythons and the vendor's tools that a test starts
files/                                     the files that a suite saves and reads
journal                                    where those two note what they see
"""
