# The 32 processors of Kim, Buyya and Kim, CCGrid 2007, doi:10.1109/CCGRID.2007.85.
# The slides' table of operating points is lost: these seven (volts: MIPS) are assumed. So is peak_w,
# which only sets the constant α in E = α·V²·L and cancels in every ratio.
name: dvs
servers:
  - count: 32
    cores: 1
    idle_w: 0
    peak_w: 90
    levels: {0.9: 4000, 1.0: 5000, 1.1: 6000, 1.2: 7000, 1.3: 8000, 1.4: 9000, 1.5: 10000}
