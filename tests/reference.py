"""A slow, simple simulator that shares no code with the library: lists, full scans and exact fractions."""

import math
from fractions import Fraction
from types import SimpleNamespace

import numpy as np

RESOURCES = ["cores", "memory", "storage", "gpus"]


def exact(value):
    return math.inf if value is None else Fraction(str(value))


class Server:
    def __init__(self, kind, module):
        defaults = dict.fromkeys(["sleep_w", "idle_timeout_s", "boot_s", "switch_on_j", "switch_off_j"], 0)
        defaults |= {"gpus": 0, "gpu_idle_w": 0, "gpu_peak_w": 0, "partition": []}
        vars(self).update(defaults | {"speed": 1, "memory": None, "storage": None} | kind)
        self.cores *= kind.get("threads", 1)
        self.kind, self.module, self.tasks, self.label, self.until = kind, module, [], None, -math.inf
        self.awake, self.open, self.planned, self.ready, self.sleep_at = (
            False,
            True,
            False,
            -math.inf,
            math.inf,
        )

    def free(self, resource):
        return exact(getattr(self, resource)) - sum(getattr(task, resource) for task, _, _ in self.tasks)

    def fits(self, task):
        return (
            self.open
            and self in task.partition
            and all(getattr(task, resource) <= self.free(resource) for resource in RESOURCES)
        )

    def busy(self, now=math.inf):
        return sum(task.cores for task, start, _ in self.tasks if start <= now)

    def load(self, now=math.inf):
        """Busy cores as the power curve sees them, each weighted by its level."""
        return sum(task.cores * task.weight for task, start, _ in self.tasks if start <= now)

    def level(self, wanted, task):
        """The lowest level that reaches a share of the top speed: that share, and a core's and a GPU's relative power."""
        on_gpus = task.gpus and self.kind.get("gpu_levels")
        if on_gpus:
            top, span = max(self.gpu_levels), self.gpu_peak_w - self.gpu_idle_w
            points = [(speed / top, (w - self.gpu_idle_w) / span) for speed, w in self.gpu_levels.items()]
        elif self.kind.get("levels"):
            volts, top = max(self.levels.items())
            points = [(speed / top, (v / volts) ** 2 * speed / top) for v, speed in self.levels.items()]
        elif self.kind.get("measured_levels"):
            top, span = max(self.measured_levels), self.peak_w - self.idle_w
            points = [(speed / top, (w - self.idle_w) / span) for speed, w in self.measured_levels.items()]
        else:
            points = [(1, 1)]
        share, weight = min((point for point in points if point[0] >= wanted - 1e-12), default=max(points))
        return (share, 1, weight) if on_gpus else (share, weight, 1)

    def power(self, cores):
        u = float(cores) / self.cores
        if "table" in self.kind:
            return np.interp(u, list(self.table), list(self.table.values()))
        if "polynomial" in self.kind:
            return sum(c * u**i for i, c in enumerate(self.polynomial))
        shape = {"linear": u, "fan": 2 * u - u**1.4}[self.kind.get("curve", "linear")]
        return self.idle_w + (self.peak_w - self.idle_w) * shape

    def gpu_power(self, held):
        return self.gpus * self.gpu_idle_w + float(held) * (self.gpu_peak_w - self.gpu_idle_w)

    def awake_w(self, now=math.inf, cores=0, gpus=0):
        held = sum(task.gpus * task.gpu_weight for task, start, _ in self.tasks if start <= now)
        return self.power(self.load(now) + cores) + self.gpu_power(held + gpus)

    def watts(self, now=math.inf):
        return self.awake_w(now) if self.awake else self.sleep_w

    def inefficiency(self):
        return (self.power(self.cores) + self.gpu_power(self.gpus)) / (self.gpus or self.cores)


class Centre:
    def __init__(self, cluster, seed):
        count = cluster.get("modules", 1)
        dealt = [kind for kind in cluster["servers"] for _ in range(kind["count"])]
        self.modules = [[Server(kind, m) for kind in dealt[m::count]] for m in range(count)]
        self.servers = [server for module in self.modules for server in module]
        self.cooling, self.last, self.now, self.seed = cluster.get("cooling") or {}, -1, 0.0, seed
        fans = self.cooling.get("air_handler")
        self.fans_w = fans["idle_w"] + fans["peak_w"] * fans["fan_rate"] ** 3 if fans else 0

    def removal(self, watts):
        k, cop = self.cooling.get("k"), self.cooling.get("cop")
        air = 0 if not k else watts if not cop else min(watts, 1000 / math.sqrt(3 * k * cop))
        chilled = (watts - air) / cop if cop else 0
        return (self.cooling.get("pue", 1) - 1) * watts + 1000 * (k or 0) * (air / 1000) ** 3 + chilled

    def active(self, m):
        return any(server.awake for server in self.modules[m])

    def load(self, m):
        return float(sum(s.busy() for s in self.modules[m])) / sum(s.cores for s in self.modules[m])

    def label(self, task):
        alpha = math.ceil(math.log2(max(task.estimate / 60, 1)))
        return alpha, max(1, math.floor(2 * (self.now - self.origin + task.estimate) / 60 / 2**alpha))

    def marginal(self, task, s, look_ahead):
        heat = sum(other.watts() for other in self.modules[s.module])
        run = task.estimate / s.speed
        shared = min(max(s.until - max(self.now, s.ready), 0), run)
        if s.tasks and not look_ahead:
            shared = run
        rises = [
            s.awake_w(cores=task.cores, gpus=task.gpus) - s.watts(),
            s.power(task.cores)
            + s.gpu_power(task.gpus)
            - (s.power(0) + s.gpu_power(0) if s.planned else s.sleep_w),
        ]
        cost = sum(
            t * (w + self.removal(heat + w) - self.removal(heat))
            for t, w in zip([shared, run - shared], rises, strict=True)
        )
        cost += (
            0
            if s.awake
            else s.switch_on_j + s.switch_off_j + s.boot_s * (s.power(0) + s.gpu_power(0) - s.sleep_w)
        )
        return cost + (0 if self.active(s.module) else self.cooling.get("switch_j", 0) + self.fans_w * run)

    def site_w(self, server, task):
        """Servers and cooling, if the task were on this server too."""
        total = 0
        for m, module in enumerate(self.modules):
            more = {"cores": task.cores * task.weight, "gpus": task.gpus * task.gpu_weight}
            heat = sum(s.awake_w(**more) if s is server else s.watts() for s in module)
            total += heat + self.removal(heat) + self.fans_w * (self.active(m) or server in module)
        return total

    def least_alone_w(self, task, always_on, slows):
        """A floor under the site's power with only this task: on its best server, with the heat spread evenly."""
        rest = {s: s.awake_w() if always_on else s.sleep_w for s in self.servers}
        rises = []
        for s in filter(lambda s: s.fits(task), self.servers):
            _, weight, gpu_weight = s.level(0 if slows else 1, task)
            rises.append(s.awake_w(cores=task.cores * weight, gpus=task.gpus * gpu_weight) - rest[s])
        heat = sum(rest.values()) + min(rises)
        return heat + len(self.modules) * self.removal(heat / len(self.modules))

    def wake(self, task, room, m, rule):
        asleep = [s for s in room if s.module == m and not s.awake]
        if not asleep:
            return None
        if rule == "efficient":
            return min(asleep, key=Server.inefficiency)
        drawn = asleep[int(task.draw * len(asleep)) if rule == "random" else 0]
        return next(s for s in asleep if s.kind is drawn.kind)

    def estimate_error(self):
        errors = [1] * 100 * any(task.estimate != task.duration for task in self.tasks)
        for task in self.tasks:
            if task.start is not None and task.duration and task.end <= self.now:
                errors.append(1 - min(task.estimate, task.duration) / max(task.estimate, task.duration))
        return sum(errors) / max(len(errors), 1)

    def idle_cost(self, task, s):
        seconds = task.estimate / s.speed
        if s.tasks:
            seconds -= abs(s.until - self.now)
        if not s.awake:
            seconds += (
                (s.switch_on_j + s.switch_off_j) / max(s.power(0), 1) + s.boot_s + s.idle_timeout_s + 60
            )
        usable = min(float(s.free("cores")) / s.cores, sum(other.awake for other in self.servers) / 8)
        return 0 if s.planned else max(seconds, 0) / max(usable, 1e-9)

    def auto(self, task, room, max_error):
        """For up to 17 servers, so that all are candidates."""
        first = min(room, key=Server.inefficiency)
        if self.estimate_error() > max_error:
            return first
        alike = [s for s in room if s.inefficiency() == first.inefficiency()]
        options = [first, *(s for s in alike if s.awake)]
        best = min(options, key=lambda s: self.idle_cost(task, s))
        if not task.waiting and not any(s.awake and s.free("cores") >= 0.75 * best.cores for s in alike):
            options += [s for s in alike if s.free("cores") >= best.cores][:1]
        return min(options, key=lambda s: self.idle_cost(task, s))

    def choose(
        self, policy, task, wake="random", spread=False, classify=True, look_ahead=True, max_error=0.25
    ):
        room = [s for s in self.servers if s.fits(task)]
        room = [s for s in room if not s.gpus] or room
        if not room:
            return None
        awake, number = [s for s in room if s.awake], self.servers.index
        alike = [s for s in awake if not s.tasks or s.label == self.label(task) or not classify]
        modules = range(len(self.modules))
        if policy == "first-fit":
            return room[0]
        if policy == "best-fit":
            return min(room, key=lambda s: s.free("cores"))
        if policy == "efficient-first":
            return min(room, key=Server.inefficiency)
        if policy == "auto":
            return self.auto(task, room, max_error)
        if policy == "round-robin":
            self.last = number(next((s for s in room if number(s) > self.last), room[0]))
            return self.servers[self.last]
        if policy == "pcpb":
            rise = {s: round(1e6 * (s.awake_w(cores=task.cores, gpus=task.gpus) - s.watts())) for s in room}
            mark = {
                s: sum((rise[o] > rise[s]) + (o.cores * o.speed < s.cores * s.speed) for o in room)
                for s in room
            }
            return min(room, key=lambda s: (-mark[s], rise[s]))
        if policy == "tech-1":
            m = min({s.module for s in room}, key=lambda m: (self.load(m), m))
            return next((s for s in awake if s.module == m), None) or self.wake(task, room, m, wake)
        if policy == "tech-2":
            if alike and not spread:
                return alike[0]
            same = [
                sum(len(s.tasks) for s in self.modules[m] if s.label == self.label(task)) for m in modules
            ]
            for m in sorted(modules, key=lambda m: (same[m], self.load(m))):
                if found := next((s for s in alike if s.module == m), None) or self.wake(task, room, m, wake):
                    return found
            return awake[0]
        options = alike + [s for s in room if not s.awake] or awake
        least = min(self.marginal(task, s, look_ahead) for s in options)
        return next(s for s in options if self.marginal(task, s, look_ahead) <= least + 1e-9 * abs(least))


def simulate(
    table,
    cluster,
    policy,
    queue="fifo",
    queue_limit=None,
    awake="on-demand",
    ranking=None,
    seed=0,
    when=None,
    how_fast=None,
    how_many=None,
    control_s=60,
    max_delay_s=math.inf,
    power_cap_w=None,
    **settings,
):
    """Returns kWh of servers, cooling and switching, and each task's outcome and start."""
    centre, draws = Centre(cluster, seed), np.random.default_rng(seed).random(len(table))
    tasks = centre.tasks = []
    for number, row in enumerate(table.to_dict("records")):
        row = {"estimate": row["duration"], "priority": 10, "timeout": math.inf, "deadline": math.inf} | {
            k: v for k, v in row.items() if v == v
        }
        needs = {resource: exact(row.get(resource, 0)) for resource in RESOURCES}
        if not any(s.gpus for s in centre.servers):
            needs["gpus"] = 0
        wanted = row.get("partition")
        own = [s for s in centre.servers if wanted in s.partition] or [
            s for s in centre.servers if not s.partition
        ]
        needs["partition"] = own if wanted else centre.servers
        tasks.append(
            SimpleNamespace(**row | needs, number=number, draw=draws[number], outcome="rejected", start=None)
        )
    for task in tasks:
        task.due, task.asked = task.submit, 0
        slowest = min(1, *(server.speed for server in centre.servers))
        needed = task.estimate / slowest + max(server.boot_s for server in centre.servers)
        task.latest = min(task.submit + max_delay_s, task.deadline - needed)
        if task.duration == 0:
            task.outcome, task.start = "completed", task.submit
    pending = sorted(
        (t for t in tasks if t.duration and any(s.fits(t) for s in centre.servers)), key=lambda t: t.submit
    )
    caps = (
        [(0, power_cap_w)]
        if np.isscalar(power_cap_w)
        else []
        if power_cap_w is None
        else list(power_cap_w.items())
    )

    def caps_from(now):
        """The cap in force, and all later ones."""
        return [
            [watts for time, watts in caps if time <= now][-1],
            *(watts for time, watts in caps if time > now),
        ]

    if caps:
        highest = max(caps_from(min(task.submit for task in tasks))) * (1 + 1e-9)
        always_on = isinstance(awake, str) and awake == "always"
        pending = [task for task in pending if centre.least_alone_w(task, always_on, how_fast) <= highest]
    steps = (
        [(0, len(centre.servers))] * (awake == "always")
        if isinstance(awake, str)
        else list(zip(awake.start, awake.n, strict=True))
    )
    ticks, wanted, arrived, rejected = 0, 0, [], 0

    def count_at(now, waiting, pending):
        tick = SimpleNamespace(
            number=ticks,
            now=now,
            wanted=wanted,
            awake=sum(server.awake for server in centre.servers),
            busy_cores=float(sum(server.busy() for server in centre.servers)),
            waiting=len(waiting),
            waiting_cores=float(sum(task.cores for task in waiting)),
            held=sum(task.due > task.submit for task in pending),
            arrivals=len(arrived),
            arrived_cores=float(sum(task.cores for task in arrived)),
            rejected=rejected,
        )
        return min(max(math.ceil(how_many(tick, centre.servers, None) - 1e-9), 0), len(centre.servers))

    first = centre.origin = min(task.submit for task in tasks)
    if how_many:
        wanted, ticks = count_at(first, [], []), 1
        steps = [(0, wanted)]
    ranked, wakes = centre.servers if ranking is None else [centre.servers[s] for s in ranking], []
    for place, server in enumerate(ranked if steps else []):
        server.awake = server.planned = server.open = place < steps[0][1]
    steps = steps[1:]
    waiting, segments, slept = [], [], {}

    def order(task):
        return task.priority if queue == "priority" else 0, task.due, task.number

    def wake(server):
        is_running = centre.active(server.module) or slept.get(server.module) == centre.now
        cooler = 0 if is_running else centre.cooling.get("switch_j", 0)
        wakes.append((centre.now, server.switch_on_j + server.switch_off_j + cooler))
        server.awake, server.ready = True, centre.now + server.boot_s

    def start(task):
        task.over_cap = False
        task.waiting = sum(other is not task for other in waiting)
        if not (server := centre.choose(policy, task, **settings)):
            return False
        task.now = centre.now
        share, task.weight, task.gpu_weight = server.level(
            how_fast(task, server, None) if how_fast else 1, task
        )
        if caps and centre.site_w(server, task) > caps_from(centre.now)[0] * (1 + 1e-9):
            task.over_cap = True
            return False
        speed = server.speed * share
        if not server.awake:
            wake(server)
        if not server.tasks:
            server.label, server.sleep_at = centre.label(task), math.inf
        task.start, needed = max(centre.now, server.ready), task.duration / speed
        task.outcome, task.end = (
            "interrupted" if needed > task.timeout else "completed",
            task.start + min(needed, task.timeout),
        )
        server.tasks.append((task, task.start, task.end))
        server.until = max(server.until, task.start + min(task.estimate / speed, task.timeout))
        return True

    def has_work():
        return pending or waiting or any(server.tasks for server in centre.servers)

    now = centre.now = min([first, *(time for time, _ in steps)])
    while now < math.inf:
        ended = bool(caps)
        is_tick = how_many and has_work() and now == first + ticks * control_s
        for server in centre.servers:
            if any(end <= now for _, _, end in server.tasks):
                server.tasks, ended = [held for held in server.tasks if held[2] > now], True
                if not server.tasks:
                    server.until, server.sleep_at = (
                        -math.inf,
                        math.inf if server.planned else now + server.idle_timeout_s * server.open,
                    )
        if is_tick:
            wanted = count_at(now, waiting, pending)
            steps, ticks, arrived, rejected = [(now, wanted)], ticks + 1, [], 0
        if steps and steps[0][0] <= now:
            count, ended = steps.pop(0)[1], True
            for place, server in enumerate(ranked):
                server.planned = server.open = place < count
                if server.planned and not server.awake:
                    wake(server)
                server.sleep_at = (
                    now if server.awake and not server.planned and not server.tasks else math.inf
                )
        for server in ranked:
            if server.planned:
                server.open, ended = server.ready <= now, ended or server.ready == now
        while ended and waiting and start(min(waiting, key=order)):
            waiting.remove(min(waiting, key=order))
        for task in sorted((task for task in pending if task.due <= now), key=lambda task: task.number):
            task.now = now
            if when and now < task.latest and (time := when(task, None)) > now:
                task.due, task.asked = min(time, task.latest), task.asked + 1
                continue
            pending.remove(task)
            arrived.append(task)
            started = all(order(task) < order(other) for other in waiting) and start(task)
            if not started and (queue_limit is None or len(waiting) < queue_limit):
                waiting.append(task)
            elif not started:
                rejected += 1
        while True:
            for server in centre.servers:
                if server.sleep_at <= now:
                    server.awake, server.sleep_at, slept[server.module] = False, math.inf, now
            if not (caps and waiting):
                break
            head = min(waiting, key=order)
            is_quiet = not steps and all(
                not s.tasks and s.sleep_at == math.inf and not (s.planned and s.ready > now)
                for s in centre.servers
            )
            if not (start(head) or (head.over_cap and is_quiet and max(caps_from(now)) == caps_from(now)[0])):
                break
            waiting.remove(head)
        heat = [sum(server.watts(now) for server in module) for module in centre.modules]
        cooling = sum(
            centre.removal(watts) + centre.fans_w * centre.active(m) for m, watts in enumerate(heat)
        )
        times = [time for server in centre.servers for _, *both in server.tasks for time in both]
        times += [server.sleep_at for server in centre.servers] + [task.due for task in pending]
        times += [time for time, _ in caps if waiting]
        times += [time for time, _ in steps] + [server.ready for server in centre.servers]
        times += [first + ticks * control_s] if how_many and has_work() else []
        later = min((time for time in times if time > now), default=math.inf)
        segments.append((now, later, sum(heat), cooling))
        now = centre.now = later
    end = max([getattr(task, "end", task.submit) for task in tasks if task.start is not None] + [first])
    joules = [
        sum(max(min(b, end) - max(a, first), 0) * watts[part] for a, b, *watts in segments) for part in (0, 1)
    ]
    switching = sum(cost for time, cost in wakes if first <= time < end)
    return [value / 3.6e6 for value in [*joules, switching]], [(task.outcome, task.start) for task in tasks]
