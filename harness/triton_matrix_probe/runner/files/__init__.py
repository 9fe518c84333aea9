"""Watches the files that a suite uses.

file_guards, file_calls, askers            who listens to a process's use of files, how, and on whose behalf
private_files, mirrors, stashed_files      keeping what it saves on a CPU tier to its runner
straying, loaded_files                     noting what it reads outside its project
shared_changes                             noting that it may collide with another runner
"""
