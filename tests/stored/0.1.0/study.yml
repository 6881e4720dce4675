workloads: {generated: {generate: google, hours: 0.2, scale: 0.02}}
clusters: [eats]
policies: [first-fit, auto]
seeds: 2
baseline: first-fit
