"""Small Numba functions of plain loops. They neither allocate nor raise, and import no Numba."""
