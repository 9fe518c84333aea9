"""What the user and the catalogues say, and the few helpers that every layer needs.

settings        `[tool.triton-matrix]`, with a phase and flags laid over it
setting_values  a reader for each kind of value
suite_paths     the paths of the tests
selectors       the keys by which a rule, an expectation or a signature says which cells it is about
gpus            the GPU catalogue: data/gpus.toml
releases        which Tritons and torches exist, and on which indexes: data/releases.toml
cache           where the cache lies
shipped         where the bundled suite and the templates lie
errors          exit codes, and the errors that end a command or a cell
suggest         the nearest valid value to a mistyped one
credentials     keeps secrets out of what is printed or stored
user_text       reads files that users wrote, in any encoding
atomic          writes a file all at once
"""
