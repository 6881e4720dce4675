# Section 3.4 of Osnes et al., Energies 15(12):4469, 2022, doi:10.3390/en15124469.
# CPU is counted in whole machines, so each has one "core".
name: wind
cooling: {pue: 2}
servers:
  - {count: 500, cores: 1, idle_w: 300, peak_w: 500, sleep_w: 10}
