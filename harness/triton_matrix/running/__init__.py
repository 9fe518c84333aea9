"""Runs the planned cells and stores their results.

matrix           all the cells of a plan, at once; it shows its `status` as `progress`, and `builds` in `threads`
signals          when SIGTERM may stop it
cell_run         one cell: its result file, its virtual twin, and the `torch_compile_check` of its environment
measuring        takes a cell through the three steps, and reuses what it can
scouting         the samples of the first two steps; `workload` says whether they pay
sightings        prints each cause when it is first met
passes           a first pass over a cell's tests, and more over those whose result cannot be trusted yet
gpu_passes       the same on real GPUs, where every failure is repeated
void_tests       keeps a run that ends early from losing the errors that its tests ran past
lanes            one pass: as many runners as pay off, which share its `work`
company          lets a pass run alone, if runners may have collided
supervisor       one runner: hands it tests, keeps its time, and takes its messages
deaths           what a runner's death or hang means for its test
tracing          the stage at which a test's values go wrong on a GPU; `assemblers` finds other releases of ptxas
cell_results     which tests a cell still owes a result for
reuse, resuming  results that need not be measured twice: for a like GPU, and after an interruption
compile_queue    gives compiles to `workers`, unless `compile_cache` has them or they are `endless_compiles`
compile_order    which compile goes first; `compile_clock` keeps its time
ptx_only         lets a compile that stops at PTX and the whole one use each other
reassembly       follows a compile with another run of ptxas, for the GPU that is to load it
shortages        whether the machine may be to blame for a failure
cache_trimming   what `clean` removes
capacity         shares cores and memory between workers and runners
zygotes          starts processes; `workplace` keeps one zygote for each environment, with its `variables`
slurm            runs a plan as jobs on a cluster
"""
