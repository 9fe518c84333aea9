"""Watches the files that a suite uses.

file_guards, file_calls                    who listens to a process's use of files, and how
private_files, mirrors, stashed_files      keeping what it saves on a CPU tier to its runner
straying, loaded_files                     noting what it reads outside its project
"""
