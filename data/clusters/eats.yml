# Tables 1 and 2 of Ji et al., Energies 14(9):2382, 2021, doi:10.3390/en14092382.
# The paper gives switching as a power with no duration; it is taken to last one 60 s slot.
name: eats
modules: 5
cooling:
  k: 0.0005
  cop: 5
  air_handler: {idle_w: 100, peak_w: 3000, fan_rate: 0.66}
servers:
  - {name: type 1, count: 600, cores: 16, idle_w: 200, peak_w: 500, <<: &all {curve: fan, switch_on_j: 7692.6, switch_off_j: 7111.2}}
  - {name: type 2, count: 300, cores: 32, idle_w: 200, peak_w: 300, <<: *all}
  - {name: type 3, count: 600, cores: 8, idle_w: 100, peak_w: 200, <<: *all}
  - {name: type 4, count: 600, cores: 96, idle_w: 110, peak_w: 300, <<: *all}
  - {name: type 5, count: 450, cores: 64, idle_w: 430, peak_w: 1000, <<: *all}
  - {name: type 6, count: 450, cores: 16, idle_w: 1590, peak_w: 2490, <<: *all}
