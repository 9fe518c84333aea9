"""Every command, and the Nox sessions.

main             parses the arguments, and turns errors into exit codes
matrix_flags     the flags of `run`, `plan`, `lock`, `gather`, `doctor`, `init` and `clean`; each has a module so named
plan_from_flags  from those flags to settings and a plan
answer_flags     the flags of the commands that read stored results
handlers         those commands
nox_sessions     one Nox session for each Triton
"""
