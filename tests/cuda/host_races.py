"""Finding races in shared memory, by the rule of compute-sanitizer's racecheck.

Between two barriers, a word that several threads touch may only be read, or only be updated
atomically. Anything else is a race, in whichever order the threads run and whatever they write.
A shuffle does not order memory, so threads of one warp are held to this too.
"""

import re

RACE = 3  # A fault, as in `host_code`.
_READ, _WRITE, _ATOMIC = 1, 2, 4
_SHARED_WORDS = 48 * 1024 // 4
_SEVERAL = -1  # In place of a thread's number.

# `@phase` counts the stretches between barriers, and `@toucher` is the thread that is running.
# Each word has a note: the phase of its last access, who has touched it since, and in which ways.
CHECKER = f"""
@shared = external global ptr
@shared_bytes = global i64 0
@phase = internal global i32 0
@toucher = internal global i32 0
@notes = internal global [{_SHARED_WORDS} x [3 x i32]] zeroinitializer

define void @touch(ptr %pointer, i64 %bytes, i32 %way) {{
entry:
  %base = load i64, ptr @shared
  %address = ptrtoint ptr %pointer to i64
  %start = sub i64 %address, %base
  %size = load i64, ptr @shared_bytes
  %is.shared = icmp ult i64 %start, %size
  br i1 %is.shared, label %shared, label %done
shared:
  %past = add i64 %start, %bytes
  %end = call i64 @llvm.umin.i64(i64 %past, i64 %size)
  br label %loop
loop:
  %at = phi i64 [%start, %shared], [%at.next, %loop]
  %word = lshr i64 %at, 2
  %when = getelementptr [3 x i32], ptr @notes, i64 %word, i32 0
  %who = getelementptr [3 x i32], ptr @notes, i64 %word, i32 1
  %how = getelementptr [3 x i32], ptr @notes, i64 %word, i32 2
  %now = load i32, ptr @phase
  %thread = load i32, ptr @toucher
  %then = load i32, ptr %when
  %earlier = load i32, ptr %who
  %earlier.ways = load i32, ptr %how
  %is.recent = icmp eq i32 %then, %now
  %is.other = icmp ne i32 %earlier, %thread
  %are.several = and i1 %is.recent, %is.other
  %owner = select i1 %are.several, i32 {_SEVERAL}, i32 %thread
  %both = or i32 %earlier.ways, %way
  %ways = select i1 %is.recent, i32 %both, i32 %way
  store i32 %now, ptr %when
  store i32 %owner, ptr %who
  store i32 %ways, ptr %how
  %beyond.reading = icmp ne i32 %ways, {_READ}
  %beyond.atomics = icmp ne i32 %ways, {_ATOMIC}
  %needs.order = and i1 %beyond.reading, %beyond.atomics
  %is.race = and i1 %are.several, %needs.order
  %before = load i32, ptr @faults
  %after = select i1 %is.race, i32 {RACE}, i32 %before
  store i32 %after, ptr @faults
  %at.next = add i64 %at, 4
  %more = icmp ult i64 %at.next, %end
  br i1 %more, label %loop, label %done
done:
  ret void
}}
"""

_TYPE = r"(?:<(?P<lanes>\d+) x )?(?P<element>i\d+|float|double)>?"
_POINTER = r'ptr [a-z\d() ]*(?P<pointer>%(?:"[^"]+"|[\w.$-]+))'
_BYTES = r"i64 (?P<bytes>[^,]+)"
_ACCESSES = [
    (_READ, rf"= load {_TYPE}, {_POINTER}"),
    (_WRITE, rf"store {_TYPE} .*, {_POINTER}"),
    (_ATOMIC, rf"= atomicrmw \w+ {_POINTER}, {_TYPE}"),
    # The optimiser makes these out of loops.
    (_WRITE, rf"@llvm\.mem(?:set|cpy|move)[\w.]*\({_POINTER}, [^,]*, {_BYTES}"),
    (_READ, rf"@llvm\.mem(?:cpy|move)[\w.]*\([^,]*, {_POINTER}, {_BYTES}"),
]


def watch_accesses(module):
    """Optimised IR, with a call of `@touch` before each access that may be to shared memory."""
    if not re.search(r"load ptr, ptr @shared\b", module):
        return module
    for way, pattern in _ACCESSES:
        module = re.sub(
            rf"^  .*{pattern}",
            lambda found, way=way: _touch(found.groupdict(), way) + found[0],
            module,
            flags=re.M,
        )
    return module + "\ndeclare void @touch(ptr, i64, i32)"


def _touch(access, way):
    if not (size := access.get("bytes")):
        bits = {"float": 32, "double": 64}.get(access["element"]) or int(access["element"][1:])
        size = int(access["lanes"] or 1) * bits // 8
    return f"  call void @touch(ptr {access['pointer']}, i64 {size}, i32 {way})\n"
