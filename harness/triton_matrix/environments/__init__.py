"""From an environment's spec to an interpreter that is ready to run a suite.

building           `prepare`, the way in: builds an environment once, and then reuses it
existing_python    `--python`: uses one that the user has
fresh_venv         makes an empty one, installs the project, and gathers what else is required
base_python        chooses the Python that it is built on
extensions         lets one torch at a time use the extensions that a project compiles into its tree
resolving          has uv choose every version
installing         installs those, and checks that what imports is what was asked for
locking            the lock files in constraints/
inspection         finds out what an interpreter imports, by running inspection_script in it
fingerprints       tells whether installed files have changed
bytecode           shares compiled bytecode among environments
storage            where environments lie, and how runs share them
eviction           lists and removes them, for `clean`
linker             an `ld.lld` for the AMD back ends that need one, and a C compiler for machines without
news               lets a build say what it is downloading or compiling
uv_calls           calls uv, and boils its failures down to a reason
subprocesses       runs commands that cannot outlive this process
"""

import sysconfig

# Environments are built in threads, and before Python 3.12 a thread can see this table while another is filling it.
sysconfig.get_config_vars()
