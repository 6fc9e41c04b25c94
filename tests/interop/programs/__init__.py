"""Long runs that print figures. `tests/interop/run NAME` starts one."""
