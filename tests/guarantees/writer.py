"""Writes random kernels that also run as plain Python."""

import random

INTEGERS = ["i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64"]
FLOATS = ["f16", "f32", "f64"]


class Writer:
    """Writes statements whose outcome depends on neither rounding nor the order of the iterations.

    An iteration touches only its own row of `a`, `b` and `c`, reads `r` anywhere, and folds into `shared`. Numbers of
    the default type stay small. Those of the two chosen `types` wrap, or are quarters below 16.
    """

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.fresh = 0
        self.types = self.rng.sample(INTEGERS + FLOATS, 2)
        self.strays = self.rng.random() < 0.4

    def choose(self, *options):
        return self.rng.choice(options)()

    def index(self, names, size):
        return self.choose(lambda: str(self.rng.randrange(size)), lambda: f"{self.number(names, 1)} % {size}")

    def column(self, names):
        if self.strays and self.rng.random() < 0.05:
            return f"{self.number(names, 1)} % 6 - 1"
        return self.index(names, 4)

    def neighbour(self):
        at = f"i + ({self.rng.randint(-2, 2)})"
        return self.choose(
            lambda: f"r[({at}) % r.shape[0]]",
            lambda: f"r[min(max({at}, 0), r.shape[0] - 1)]",
            lambda: f"(r[{at}] if 0 <= {at} < r.shape[0] else 5)",
            lambda: f"r[{at}]" if self.strays and self.rng.random() < 0.3 else "r[i]",
        )

    def typed(self, which, names, depth):
        """An expression of the first or the second type, whose variable is `p` or `q`."""
        own, other = self.types[which], self.types[1 - which]

        def inner(which=which):
            return self.typed(which, names, depth - 1)

        options = [lambda: "pq"[which], lambda: f"{self.number(names, 0)} % 16"]
        options += [lambda: f"c[i, {self.column(names)}]"] * (which == 0)
        if depth > 0:
            options += [
                lambda: f"{self.rng.choice(['min', 'max'])}({inner()}, {inner()})",
                lambda: f"{inner()} if {inner()} {self.rng.choice(['<', '>=', '=='])} {inner()} else {inner()}",
                lambda: inner(1 - which) + ("" if own in INTEGERS and other in INTEGERS else " % 16"),
                lambda: self.condition(names, 0),
            ]
        if depth > 0 and own in FLOATS:
            options += 3 * [
                lambda: f"({inner()} {self.rng.choice('+-')} {inner()} * {self.rng.randint(1, 4)} + 0.25) % 16",
                lambda: f"ti.floor({inner()}) / 4",
            ]
        if depth > 0 and own in INTEGERS:
            options += 3 * [
                lambda: f"{inner()} {self.rng.choice('+-**&|^')} {inner()}",
                lambda: f"{inner()} * ti.cast({self.rng.getrandbits(31)}, ti.{own})",
                lambda: f"{inner()} {self.rng.choice(['<<', '>>', '//', '%'])} ({inner()} & 3 | 1)",
                lambda: f"{self.rng.choice('-~')}{inner()}",
            ]
        return f"ti.cast({self.choose(*options)}, ti.{own})"

    def place(self, names):
        return self.choose(
            lambda: self.rng.choice("xyz"),
            lambda: self.rng.choice("xyz"),
            lambda: f"{self.rng.choice('uv')}[{self.index(names, 3)}]",
            lambda: f"{self.rng.choice('ab')}[i, {self.column(names)}]",
        )

    def condition(self, names, depth):
        def comparison():
            terms = [self.number(names, depth) for _ in range(self.rng.choice([2, 2, 3]))]
            return terms[0] + "".join(f" {self.rng.choice(['<', '<=', '>', '==', '!='])} {term}" for term in terms[1:])

        if depth == 0:
            return comparison()
        return self.choose(
            comparison,
            comparison,
            lambda: f"not ({self.condition(names, depth - 1)})",
            lambda: f" {self.rng.choice(['and', 'or'])} ".join(self.condition(names, depth - 1) for _ in range(2)),
        )

    def number(self, names, depth):
        if depth == 0 or self.rng.random() < 0.3:
            return self.choose(lambda: f"({self.rng.randint(-4, 9)})", lambda: self.rng.choice(names))
        left, right, divisor = self.number(names, depth - 1), self.number(names, depth - 1), self.rng.choice(names)
        return self.choose(
            lambda: self.place(names),
            lambda: self.place(names),
            lambda: f"({left} {self.rng.choice('+-&|^')} {right})",
            lambda: f"({left} * {right} % 101)",
            lambda: f"({left} {self.rng.choice(['//', '%'])} {divisor} if {divisor} != 0 else 3)",
            lambda: f"{self.rng.choice(['min', 'max'])}({left}, {right})",
            lambda: f"abs({left})",
            lambda: f"({left} if {self.condition(names, depth - 1)} else {right})",
            lambda: f"({self.vector(names, depth - 1)}).{self.rng.choice(['sum', 'min', 'max'])}()",
            lambda: f"search({left}, {self.vector(names, depth - 1)})",
            lambda: f"take({self.rng.choice('ab')}, i, {self.column(names)})",
            self.neighbour,
            lambda: f"ti.cast({self.typed(self.rng.randrange(2), names, 1)} % 50, ti.i32)",
        )

    def vector(self, names, depth):
        return self.choose(
            lambda: f"{self.rng.choice('uv')} + 0",
            lambda: f"ti.Vector([{', '.join(self.number(names, depth) for _ in range(3))}])",
            lambda: f"ti.Vector([u[(c + 1) % 3] - v[c] for c in ti.static(range(3))]) + {self.number(names, 0)}",
        )

    def block(self, names, depth, in_loop):
        lines = [line for _ in range(self.rng.randint(1, 4)) for line in self.statement(names, depth, in_loop)]
        return ["    " + line for line in lines]

    def statement(self, names, depth, in_loop):
        def assign():
            targets = [self.place(names) for _ in range(self.rng.choice([1, 1, 2, 3]))]
            return [f"{', '.join(targets)} = {', '.join(f'{self.number(names, 2)} % 50' for _ in targets)}"]

        def swap():
            first, second = self.place(["i", "k"]), self.rng.choice("xyz")
            return [f"{first}, {second} = {second}, {first}"]

        def branch():
            lines = []
            for head in ["if", "elif", "else"][: self.rng.randint(1, 3)]:
                lines += ["else:" if head == "else" else f"{head} {self.condition(names, 1)}:"]
                lines += self.block(names, depth - 1, in_loop)
            return lines

        def loop():
            self.fresh += 1
            name, bound = f"n{self.fresh}", f"{self.number(names, 1)} % 5"
            head, is_static = self.choose(
                lambda: ([f"for {name} in range({bound}):"], False),
                lambda: ([f"for {name} in range({bound}, {self.rng.choice(['-2, -2', '7, 3'])}):"], False),
                lambda: ([f"{name} = 0", f"while {name} < {bound}:", f"    {name} += 1  # kept"], False),
                lambda: ([f"for {name} in ti.static(range(2)):"], True),
            )
            return head + self.block([*names, name], depth - 1, not is_static)

        def fold():
            row, name = self.rng.choice([*enumerate(["add", "min", "max", "or", "xor"])])
            return [
                f"change = {self.number(names, 2)} % 23 - 5",
                self.choose(
                    lambda: f"ti.atomic_{name}(shared[{row}, {self.index(['i', 'k', 'x'], 4)}], change)",
                    lambda: self.rng.choice(["total += change", "total -= change", "best = max(best, change)"]),
                ),
            ]

        def convert():
            which = self.rng.randrange(2)
            target = "q" if which else self.rng.choice(["p", f"c[i, {self.column(names)}]"])
            return [f"{target} = {self.typed(which, names, 3)}"]

        options = [
            fold,
            convert,
            convert,
            assign,
            assign,
            swap,
            # Being atomic, `+=` reads its target last, so its right side must not change that.
            lambda: [f"change = {self.number(names, 2)} % 7", f"{self.place(names)} {self.rng.choice('+-^')}= change"],
            lambda: [f"{self.rng.choice('uv')} = ({self.vector(names, 1)}) % 50"],
        ]
        options += [branch, loop] * (depth > 0)
        options += [
            lambda: [f"if {self.condition(names, 1)}:", f"    {self.rng.choice(['break', 'continue'])}"]
        ] * in_loop
        return self.choose(*options)

    def program(self):
        body = "\n    ".join(
            line for _ in range(2) for line in self.block(["i", "k", "x", "y", "z", "GLOBAL"], 2, False)
        )
        return f"""
Array = ti.types.ndarray()
GLOBAL = {self.rng.randint(-3, 3)}

@ti.func
def search(wanted, items):
    found = -1
    for position in range(3):
        if items[position] > wanted:
            found = position
            break
    return found

@ti.func
def take(table: Array, row, column):
    table[row, column] = (table[row, column] + 1) % 50
    return table[row, column]

@ti.kernel
def main(a: Array, b: Array, c: Array, r: Array, shared: Array, k: ti.i32) -> ti.i32:
    total, best = 0, -9
    for i in range(a.shape[0]):
        x, y, z = i, k, a[i, 0]
        u, v = ti.Vector([1, i, 3]), ti.Vector([b[i, 1], k, -2])
        p, q = ti.cast(i % 16, ti.{self.types[0]}), ti.cast(k % 16, ti.{self.types[1]})
    {body}
        total += x + 3 * y + 5 * z + u.dot(v) + ti.cast(q % 101, ti.i32)
        c[i, 0] = p
    return total + 1000 * best
"""
