"""Side-by-side measurements. `make bench` runs every suite; `make bench SUITES=naming` runs one."""
