"""For each task of the labs: right answers unlike the master's, and common wrong ones with a piece of their hint.

An answer is a function's body, or a whole cell if it has a `def` of its own.
"""

BEST = """
best = None
for s in range(len(servers)):
    if wb.fits(task, servers[s]) and (best is None or {0} < {1}):
        best = s
return best
"""
LEAST = """
room = [s for s, server in enumerate(servers) if server.free_cores >= task.cores]
return min(room, key=lambda s: {}) if room else wb.WAIT
"""
EDF_ENERGY = """
tasks.sort(key=lambda task: task[{}])
if not tasks:
    return 0
speed = level(edf_speed(list(tasks)))
work = tasks.pop(0)[0]
return energy(work, speed) + edf_energy([(w, d - work / speed) for w, d in tasks])
"""
LULL = """
edges = np.flatnonzero(np.diff(np.r_[0, wind {} needed, 0]))
return max(edges[1::2] - edges[::2], default=0) {}
"""
T_INTERVAL = """
half = {} * np.std(values, ddof={}) / len(values) ** 0.5
return [np.mean(values) - half, np.mean(values) + half]
"""
ERRORS = """
train, test = split(tasks, now)
errors = np.array(predict(train, test, by)) - test.duration.to_numpy()
return {}
"""
RATIO = """
eats = wb.simulate(tasks, cluster, "eats").summary().total_kwh
other = wb.simulate(tasks, cluster, wb.policy("tech-1", wake={})).summary().total_kwh
return {}
"""

RIGHT = {
    "server_w": [
        "return (1 - utilisation) * idle_w + utilisation * peak_w",
        "return round(np.interp(utilisation, [0, 1], [idle_w, peak_w]), 2)",
    ],
    "energy_kwh": [
        "return sum(w / 1000 * s / 3600 for w, s in zip(watts, seconds))",
        "watts /= 1000\nreturn np.dot(watts, seconds) / 3600",
    ],
    "packed_w": [
        "awake = (busy_cores + cores - 1) // cores\nreturn awake * server_w(busy_cores / awake / cores, idle_w, peak_w)",
        "return sum(server_w(min(left, cores) / cores, idle_w, peak_w) for left in range(busy_cores, 0, -cores))",
    ],
    "pue": [
        "return 1 + cooling_kw / server_kw",
        "from math import fsum\ndef pue(a, b):\n    return fsum([a, b]) / a",
    ],
    "cooling_kw": [
        "air = share * heat_kw\nreturn k * air * air * air + (heat_kw - air) / cop",
        "return np.polyval([k * heat_kw**3, 0, -heat_kw / cop, heat_kw / cop], share)",
    ],
    "best_share": [
        "shares = np.linspace(0, 1, 10_001)\nreturn shares[np.argmin(cooling_kw(heat_kw, shares, k, cop))]",
        "np.float64(1) / 0  # a warning\nreturn np.clip((3 * k * cop * heat_kw**2) ** -0.5, 0, 1)",
    ],
    "times_worse": [
        "shares = [min((3 * k) ** 0.5 * heat_kw * cop, 1), best_share(heat_kw, k, cop)]\n"
        "return np.divide(*[cooling_kw(heat_kw, share, k, cop) for share in shares])",
        "costs = cooling_kw(heat_kw, np.linspace(0, 1, 10_001), k, cop)\n"
        "return cooling_kw(heat_kw, min(np.sqrt(3 * k) * heat_kw * cop, 1), k, cop) / costs.min()",
    ],
    "erlangs": [
        "return per_minute / (60 / service_s)",
        "minutes = service_s / 60\nreturn minutes * per_minute",
    ],
    "loss": [
        "lost = 1\nfor j in range(1, servers + queue + 1):\n"
        "    lost = load * lost / (min(j, servers) + load * lost)\nreturn lost",
        "from math import factorial\nw = [load**j / factorial(j) for j in range(servers + 1)]\n"
        "w += [w[-1] * (load / servers) ** j for j in range(1, queue + 1)]\nreturn w[-1] / sum(w)",
    ],
    "servers_needed": [
        "return next(n for n in range(1, 61) if loss(load, n, queue) <= target)",
        "return 1 + sum(loss(load, n, queue) > target for n in range(1, 61))",
    ],
    "measured_loss": [
        "return np.count_nonzero(lost[warm_up:]) / (len(lost) - warm_up)",
        "kept = list(lost)[warm_up:]\nreturn kept.count(True) / len(kept)",
    ],
    "replicate": [
        "runs = [rejections(load, servers, queue, 5500, s) for s in range(replications)]\n"
        "return np.array(runs)[:, 500:].mean(axis=1)",
        "found = []\nwhile len(found) < replications:\n"
        "    found.append(rejections(load, servers, queue, 5500, len(found))[-5000:].sum() / 5000)\nreturn found",
    ],
    "interval": [
        "return stats.t.interval(0.95, len(values) - 1, np.mean(values), stats.sem(values))",
        T_INTERVAL.format("-stats.t.ppf(0.025, len(values) - 1)", 1),
    ],
    "understated": [
        "return (loss(load * k, cores, queue * k) / loss(load, int(cores / k), queue)) ** -1",
        "p = wb.queueing.loss_probability\nreturn p(load, cores // k, queue) / p(k * load, cores, k * queue)",
    ],
    "how_many": [
        "load = tick.arrivals * 120 / tick.step_s\nreturn load + 2 * np.sqrt(load) + 2",
        "return 1.3 * tick.busy_cores + tick.waiting + 4",
    ],
    "energy": ["volts = VOLTS[speed]\nreturn work * volts * volts", "return work * pow(speed + 0.5, 2)"],
    "level": [
        "for speed in sorted(VOLTS):\n    if round(needed, 9) <= speed:\n        return speed",
        "return list(VOLTS)[np.searchsorted(list(VOLTS), needed - 1e-9)]",
    ],
    "edf_speed": [
        "return max(sum(w for w, d in tasks if d <= due) / due for _, due in tasks)",
        "tasks.sort(key=lambda task: -task[1])\ndone = most = 0\nwhile tasks:\n"
        "    work, due = tasks.pop()\n    done += work\n    most = max(most, done / due)\nreturn most",
    ],
    "edf_energy": [
        EDF_ENERGY.format(1),
        "left, total = np.array(sorted(tasks, key=lambda task: task[1])), 0\nwhile len(left):\n"
        "    speed = level(max(left[:, 0].cumsum() / left[:, 1]))\n    total += energy(left[0, 0], speed)\n"
        "    left = left[1:] - [0, left[0, 0] / speed]\nreturn total",
    ],
    "share_speed": [
        "return np.divide(*np.transpose(tasks)).sum()",
        "total = 0\nfor task in tasks:\n    total += task[0] / task[1]\nreturn total",
    ],
    "fair_saving": [
        "before, after = (row['total_kwh'] / row['core_hours'] for row in (old, new))\nreturn (before - after) / before",
        "ratio = new / old\nreturn 1 - ratio.total_kwh / ratio.core_hours",
    ],
    "first_finish": [
        "needs = np.array([w / d for w, d in tasks])\n"
        "return tasks[0][0] / np.round(needs / needs.sum(), places)[0] / level(needs.sum())",
        "w, d = min(tasks, key=lambda task: task[1])\nneed = share_speed(tasks)\n"
        "return w / level(need) / float(f'{w / d / need:.{places}f}')",
    ],
    "how_fast": [
        "start = wb.starts_at(task, server)\n"
        "return next((s for s in VOLTS if start + task.estimate / s <= task.deadline), 1)",
        "return level(min(1.02 * task.estimate / (task.deadline - task.now - server.boot_s), 1))",
    ],
    "grid_kwh": [
        "return sum((d - w) * 10 / 60 for d, w in zip(demand, wind) if d > w)",
        "demand -= wind\nreturn demand[demand > 0].sum() / 6",
    ],
    "longest_lull_h": [
        LULL.format("<", "/ 6"),
        "from itertools import groupby\n"
        "return max([0, *(len(list(run)) for calm, run in groupby(wind < needed) if calm)]) * 10 / 60",
    ],
    "persistence_rmse": [
        "return np.linalg.norm(wind[:-steps] - wind[steps:]) / (len(wind) - steps) ** 0.5",
        "return np.mean([(wind[i] - wind[i - steps]) ** 2 for i in range(steps, len(wind))]) ** 0.5",
    ],
    "predict": [
        "medians = dict(train.groupby(by)['duration'].median())\n"
        "return [medians.get(key, train.duration.median()) for key in test[by]]",
        "table = train.groupby(by).duration.median().rename('guess').reset_index()\n"
        "return test.merge(table, how='left', on=by).guess.fillna(np.median(train.duration)).to_numpy()",
    ],
    "split": [
        "return [tasks.query('submit + duration < @now'), tasks.query('submit >= @now')]",
        "tasks['end'] = tasks.submit + tasks.duration\nreturn tasks.loc[tasks.end <= now], tasks.loc[tasks.submit > now]",
    ],
    "honest_error": [
        ERRORS.format("np.abs(errors).mean()"),
        ERRORS.format("sum(map(abs, errors)) / len(test)"),
    ],
    "days": [
        "return 1000 * kwh / pue / machines / (300 + 200 * utilisation) / 24",
        "kw = machines * (0.3 + 0.2 * utilisation) * pue\nreturn round(kwh / (24 * kw), 4)",
    ],
    "when": [
        "running = sum(1 for _ in wb.awake_servers(state))\n"
        "is_free = task.latency > 0 or wb.last_reading(state.supply) / 500 >= running + 1\n"
        "return task.now if is_free else task.now + 300 + 1800 * task.draw",
        "wind = wb.expected(state.supply, task.now, task.now + 600)\n"
        "if task.latency or wind > 500 * len(wb.awake_servers(state)) + 400:\n"
        "    return 0\nreturn min(task.now + 1200, task.latest)",
    ],
    "my_first_fit": [
        BEST.format("s", "best"),
        "return next((s for s in range(len(servers)) if wb.fits(task, servers[s])), wb.WAIT)",
    ],
    "my_best_fit": [
        BEST.format("servers[s].free_cores", "servers[best].free_cores"),
        LEAST.format("servers[s].free_cores"),
    ],
    "my_efficient": [
        BEST.format("servers[s].peak_w * servers[best].cores", "servers[best].peak_w * servers[s].cores"),
        LEAST.format("servers[s].peak_w / servers[s].cores"),
    ],
    "excess": [
        "return (summary['total_kwh'] - summary['bound_kwh']) / summary['bound_kwh']",
        "return np.expm1(np.log(summary.total_kwh) - np.log(summary.bound_kwh))",
    ],
    "acceptable": [
        "if summary.completed < summary.tasks:\n    return False\nreturn not summary.p95_wait_s > 60",
        "return (summary['completed'] / summary['tasks'] == 1) & (summary['p95_wait_s'] <= 60)",
    ],
    "mine": [
        "is_long = task.estimate > 2500\nfor s in wb.awake_servers(state):\n"
        "    if (servers[s].busy_until - task.now > 2500) == is_long and wb.fits(task, servers[s]):\n        return s\n"
        "return max(s for s in range(len(servers)) if not servers[s].awake)",
        "room = [s for s in wb.awake_servers(state) if wb.fits(task, servers[s])]\n"
        "def outlasting(s):\n    return max(task.now + task.estimate - servers[s].busy_until, 0), servers[s].busy_until\n"
        "return min(room, key=outlasting) if room else wb.efficient_first(task, servers, state)",
    ],
    "eats_ratio": [
        RATIO.format("rule", "eats / other"),
        RATIO.format("rule", "round(1 + (eats - other) / other, 4)"),
    ],
}

WRONG = {
    "server_w": {"return idle_w + peak_w * utilisation": "minus idle", "idle_w + utilisation": "`return`"},
    "energy_kwh": {
        "return watts @ seconds": "joules",
        "return watts.sum() * seconds.sum() / 3.6e6": "own time",
    },
    "packed_w": {
        "return busy_cores / cores * peak_w": "round up",
        "return (busy_cores // cores + 1) * idle_w + (peak_w - idle_w) * busy_cores / cores": "no third",
    },
    "pue": {
        "return cooling_kw / server_kw": "includes",
        "return server_kw / (server_kw + cooling_kw)": "upside down",
    },
    "cooling_kw": {
        "return k * share * heat_kw**3 + (1 - share) * heat_kw / cop": "share included",
        "return k * share * heat_kw**3 + heat_kw / cop": "second slip",
    },
    "best_share": {
        "return 1 / (heat_kw * (3 * k * cop) ** 0.5)": "cannot exceed",
        "return min(1, 1 / (heat_kw * (k * cop) ** 0.5))": "factor of 3",
    },
    "times_worse": {
        "return cooling_kw(heat_kw, best_share(heat_kw, k, cop), k, cop) / cooling_kw(heat_kw, 1, k, cop)": "upside down",
        "return cooling_kw(heat_kw, 1, k, cop) / cooling_kw(heat_kw, best_share(heat_kw, k, cop), k, cop)": "below 1",
    },
    "erlangs": {"return per_minute * service_s": "same unit", "return per_minute / service_s": "Multiply"},
    "loss": {
        "w = np.cumprod([1] + [load / j for j in range(1, servers + queue + 1)])\nreturn w[-1] / w.sum()": "No more",
        "w = np.cumprod([1] + [load / j for j in range(1, servers + 1)])\nreturn w[-1] / w.sum()": "n + Q",
    },
    "servers_needed": {
        "return sum(loss(load, n, queue) > target for n in range(1, 61))": "last count",
        "return 1 + sum(loss(load, n, 0) > target for n in range(1, 61))": "pass `queue`",
    },
    "measured_loss": {
        "return lost.mean()": "warm-up out",
        "return lost[warm_up:].sum() / len(lost)": "count as well",
    },
    "replicate": {
        "return [rejections(load, servers, queue, 5500, 0)[500:].mean()] * replications": "own seed",
        "[rejections(load, servers, queue, 5500, s)[500:].mean() for s in range(replications)]": "`return`",
    },
    "interval": {T_INTERVAL.format(1.96, 1): "use t", T_INTERVAL.format(1.96, 0): "second slip"},
    "understated": {
        "return loss(k * load, cores, k * queue) / loss(load, cores // k, queue)": "upside down",
        "return loss(load, cores // k, queue) / loss(k * load, cores, queue)": "k·Q",
    },
    "how_many": {
        "return 22": "Follow the load",
        "return 1 + tick.arrivals * 120 // tick.step_s": "leave some room",
    },
    "energy": {"return VOLTS[speed] * work": "Square", "return VOLTS[speed] * work / speed": "second slip"},
    "level": {
        "return min(VOLTS, key=lambda s: abs(s - needed))": "round up",
        "return min(s for s in VOLTS if s >= needed)": "rounding error",
    },
    "edf_speed": {
        "return max(w / d for w, d in tasks)": "also waits",
        "w, d = np.array(sorted(tasks)).T\nreturn max(w.cumsum() / d)": "not by work",
    },
    "edf_energy": {
        "return energy(sum(w for w, _ in tasks), level(edf_speed(tasks)))": "level again",
        EDF_ENERGY.format(0): "Sort by deadline",
    },
    "share_speed": {
        "return max(w / d for w, d in tasks)": "add up",
        "return sum(d / w for w, d in tasks)": "divided by",
    },
    "fair_saving": {
        "return 1 - new.total_kwh / old.total_kwh": "work not done",
        "return 100 * (1 - new.total_kwh / old.total_kwh)": "second slip",
    },
    "first_finish": {
        "return tasks[0][1]": "above the need",
        "return round(tasks[0][1] * share_speed(tasks) / level(share_speed(tasks)), places)": "Round the share",
    },
    "how_fast": {"return 1.0": "no faster", "return task.estimate / (task.deadline - task.now)": "wakes"},
    "grid_kwh": {
        "return (demand - wind).sum() / 6": "kept for later",
        "return (demand - wind).sum()": "second slip",
    },
    "longest_lull_h": {LULL.format("<", ""): "give hours", LULL.format("<=", "/ 6"): "no lull"},
    "persistence_rmse": {
        "return np.mean((wind[steps:] - wind[:-steps]) ** 2)": "root",
        "return np.mean(abs(wind[steps:] - wind[:-steps]))": "absolute",
    },
    "predict": {
        "return test[by].map(train.groupby(by).duration.median())": "stranger",
        "return test[by].map(train.groupby(by).duration.mean()).fillna(train.duration.mean())": "median",
    },
    "split": {
        "return tasks[tasks.submit <= now], tasks[tasks.submit > now]": "no known duration",
        "done = tasks.submit + tasks.duration <= now\nreturn tasks[done], tasks[~done]": "neither",
    },
    "honest_error": {ERRORS.format("errors.mean()"): "`abs`", ERRORS.format("abs(errors.mean())"): "`abs`"},
    "days": {
        "return kwh / (machines * (0.3 + 0.2 * utilisation)) / 24": "PUE",
        "return kwh / (pue * machines * (300 + 200 * utilisation))": "second slip",
    },
    "when": {
        "return task.now + 7200": "class 1",
        "return task.now + 600 * (task.latency == 0 and wb.last_reading(state.supply) < 1000)": "no more tasks",
    },
    "my_first_fit": {
        "return 0": "simulator stopped",
        "return [s for s in range(len(servers)) if wb.fits(task, servers[s])][0]": "IndexError",
    },
    "my_best_fit": {
        LEAST.format("servers[s].cores"): "are free",
        LEAST.format("-servers[s].free_cores"): "fewer",
    },
    "my_efficient": {
        LEAST.format("servers[s].peak_w"): "small server",
        LEAST.format("-servers[s].cores"): "best so far",
    },
    "excess": {
        "return 1 - summary.bound_kwh / summary.total_kwh": "by the bound",
        "return 100 * (summary.total_kwh / summary.bound_kwh - 1)": "per cent",
    },
    "acceptable": {
        "return summary.p95_wait_s <= 60": "Every single",
        "return summary.completed == summary.tasks and summary.p95_wait_s < 60": "Exactly 60",
    },
    "mine": {
        "return wb.efficient_first(task, servers, state)": "same time",
        "return 30 if wb.fits(task, servers[30]) else wb.WAIT": "over 60 s",
    },
    "eats_ratio": {
        RATIO.format("rule", "other / eats"): "upside down",
        RATIO.format("'random'", "eats / other"): "rule",
    },
}
