"""The processes of an environment: the zygote, and the pytest run that gives each test its verdict."""
