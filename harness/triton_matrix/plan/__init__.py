"""From settings and the GPUs that are present to the cells of a run. It installs nothing.

cells          the records that a plan consists of
planning       `plan`: crosses environments, target GPUs and tiers
tier_words     the tiers that the words after `--on` stand for
cards          which real GPU can execute another's code
version_words  reads one word of `--triton`, `--torch` or `--with`
choosing       pairs those Tritons and torches into environment specs
cell_rules     the `cells` setting: requirements and variables for some cells only
project        what the project under test asks to have installed
detection      the real GPUs of this machine
machine        its cores
jobs           splits a plan among the machines of CI or Slurm
provenance     what a cell's results were measured on
"""
