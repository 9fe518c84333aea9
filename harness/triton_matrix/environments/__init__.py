"""From the words after `--triton`, `--torch` and `--python` to interpreters that are ready to run a suite.

releases    which versions and builds exist, and where: data/releases.toml plus the user's additions
choosing    words to EnvironmentSpecs, with no network
building    `prepare`: a spec to an Environment, built once and then reused
locking     the lock files in constraints/
eviction    listing and removing what was built, for `clean`
linker      an `ld.lld` for the AMD back ends that need one
"""

import sysconfig

# Environments are built in threads, and before Python 3.12 a thread can see this table while another is filling it.
sysconfig.get_config_vars()
