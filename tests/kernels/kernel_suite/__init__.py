"""What the bundled tests share. `config`, `cases` and `rules` import neither torch nor Triton."""
