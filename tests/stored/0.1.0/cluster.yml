cooling: {pue: 1.4}
servers:
  - {count: 120, cores: 32, memory: 256, idle_w: 150, peak_w: 450, sleep_w: 10, boot_s: 120, idle_timeout_s: 600}
