name: example
modules: 2
cooling:
  cop: 5
  k: 0.0005
  air_handler: {idle_w: 100, peak_w: 3000, fan_rate: 0.66}
servers:
  - {count: 100, cores: 32, memory: 128, idle_w: 100, peak_w: 300, curve: fan, sleep_w: 8, boot_s: 90}
  - {count: 20, cores: 8, table: {0: 60, 0.5: 140, 1: 180}}
