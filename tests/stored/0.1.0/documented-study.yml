workloads:
  generated: {generate: google, hours: 1, scale: 0.1}
  # log: {file: sacct.txt, timezone: Europe/Oslo, sample: 0.8}
clusters: [eats]
policies: [first-fit, auto]  # or mine.py:my_policy
parameters: {idle_timeout_s: [0, 300]}
seeds: 3
baseline: first-fit
