"""Turn the IR that Numba hands to NVIDIA's compiler into code for this processor.

Each thread becomes an LLVM coroutine that suspends at every barrier and every shuffle. A block runs
its warps one after another from barrier to barrier, and a warp runs its threads one after another
from shuffle to shuffle. Only LLVM is needed, so any processor will do.
"""

import ctypes
import json
import mmap
import re
from functools import cache

import llvmlite.binding as llvm

from tests.cuda import host_races

DIVERGENT_BARRIER, MISALIGNED = 1, 2
REGISTERS = [f"{name}.{axis}" for name in ("tid", "ctaid", "ntid") for axis in "xyz"]
_FRAME = 8192  # Bytes for what a thread keeps across a barrier.
_MOST_THREADS = 1024
# Only one block runs at a time, so all kernels share these megabytes.
_FRAMES = mmap.mmap(-1, _MOST_THREADS * _FRAME)
# Without these attributes, the optimiser could make two barriers out of one.
_BARRIER = "@barrier() convergent noduplicate nomerge"
_SIZES = {"i16": 2, "i32": 4, "i64": 8, "float": 4, "double": 8}
_PARAMETER_SIZES = {**_SIZES, "i8": 1, "ptr": 8}

# PTX instruction: (result, parameters, body)
_ONE, _TWO = "float %a", "float %a, float %b"
_INSTRUCTIONS = {
    "mul.rn.f32": ("float", _TWO, "%r = fmul float %a, %b"),
    "add.rn.f32": ("float", _TWO, "%r = fadd float %a, %b"),
    "min.f32": ("float", _TWO, "%r = call float @llvm.minnum.f32(float %a, float %b)"),
    "max.f32": ("float", _TWO, "%r = call float @llvm.maxnum.f32(float %a, float %b)"),
    "abs.f32": ("float", _ONE, "%r = call float @llvm.fabs.f32(float %a)"),
    "lg2.approx.f32": ("float", _ONE, "%r = call float @llvm.log2.f32(float %a)"),
    "ex2.approx.ftz.f32": ("float", _ONE, "%r = call float @llvm.exp2.f32(float %a)"),
    "rcp.approx.ftz.f32": ("float", _ONE, "%r = fdiv float 1.0, %a"),
    "rsqrt.approx.ftz.f32": (
        "float",
        _ONE,
        "%s = call float @llvm.sqrt.f32(float %a) %r = fdiv float 1.0, %s",
    ),
    "cvt.sat.f32.f32": (
        "float",
        _ONE,
        "%p = call float @llvm.maxnum.f32(float %a, float 0.0) "
        "%r = call float @llvm.minnum.f32(float %p, float 1.0)",
    ),
    "cvt.rni.s32.f32": (
        "i32",
        _ONE,
        "%w = call float @llvm.rint.f32(float %a) %r = call i32 @llvm.fptosi.sat.i32.f32(float %w)",
    ),
    "cvt.f32.f16": ("float", "i16 %a", "%h = bitcast i16 %a to half %r = fpext half %h to float"),
    "cvt.rn.f16.f32": ("i16", _ONE, "%h = fptrunc float %a to half %r = bitcast half %h to i16"),
    "red.add.f64": (
        "void",
        "i64 %a, double %b",
        "%p = inttoptr i64 %a to ptr %r = atomicrmw fadd ptr %p, double %b monotonic",
    ),
}

_CHECK_ALIGNMENT = f"""
define void @check_alignment(ptr %pointer, i64 %alignment) alwaysinline {{
  %address = ptrtoint ptr %pointer to i64
  %rest = urem i64 %address, %alignment
  %bad = icmp ne i64 %rest, 0
  br i1 %bad, label %report, label %done
report:
  store i32 {MISALIGNED}, ptr @faults
  br label %done
done:
  ret void
}}
"""

_RUNTIME = f"""
@registers = global [{len(REGISTERS)} x i32] zeroinitializer
@faults = global i32 0
@shared = global ptr null
@lane = global i32 0
@round = global i32 0
@is_shuffling = global i1 false
@offers = global [2 x [32 x i32]] zeroinitializer
declare void @barrier()
declare ptr @continuation(ptr, i1)
declare ptr @malloc(i64)
declare void @free(ptr)

; Offer a value, let the warp's other threads offer theirs, and take one. Rounds use two arrays in
; turn, so that a thread's next offer does not replace one that another has yet to take.
define {{i32, i1}} @nvvm.shfl.sync.i32(i32 %mask, i32 %mode, i32 %value, i32 %by, i32 %last)
    alwaysinline {{
  %lane = load i32, ptr @lane
  %round = load i32, ptr @round
  %side = and i32 %round, 1
  %own = getelementptr [32 x i32], ptr @offers, i32 %side, i32 %lane
  store i32 %value, ptr %own
  store i1 true, ptr @is_shuffling
  call void {_BARRIER}
  %is.down = icmp eq i32 %mode, 2
  %down = add i32 %lane, %by
  %butterfly = xor i32 %lane, %by
  %wanted = select i1 %is.down, i32 %down, i32 %butterfly
  %exists = icmp ule i32 %wanted, %last
  %source = select i1 %exists, i32 %wanted, i32 %lane
  %other = getelementptr [32 x i32], ptr @offers, i32 %side, i32 %source
  %taken = load i32, ptr %other
  %result = insertvalue {{i32, i1}} zeroinitializer, i32 %taken, 0
  ret {{i32, i1}} %result
}}
"""

_SCHEDULER = f"""
@registers = external global [{len(REGISTERS)} x i32]
@faults = external global i32
@lane = external global i32
@round = external global i32
@is_shuffling = external global i1
@frames = global ptr null
@next = internal global [{_MOST_THREADS} x ptr] zeroinitializer
declare ptr @thread(ptr, ptr)
{host_races.CHECKER}
; Item %i of %count, from whichever end.
define internal i32 @in_order(i32 %i, i32 %count, i1 %backwards) {{
  %last = sub i32 %count, 1
  %mirrored = sub i32 %last, %i
  %item = select i1 %backwards, i32 %mirrored, i32 %i
  ret i32 %item
}}

; All threads that wait for each other must have stopped at the same place.
define internal void @agree(i32 %i, ptr %stop, ptr %previous) {{
  %same = icmp eq ptr %stop, %previous
  %is.first = icmp eq i32 %i, 0
  %fine = or i1 %same, %is.first
  %before = load i32, ptr @faults
  %after = select i1 %fine, i32 %before, i32 {DIVERGENT_BARRIER}
  store i32 %after, ptr @faults
  ret void
}}

; Run a warp's threads past their shuffles to their next barrier, and say where that is.
define internal ptr @run_warp(
    ptr %parameters, i32 %first, i32 %lanes, i32 %across, i1 %backwards, i1 %has.started) {{
entry:
  br label %round
round:
  %resuming = phi i1 [%has.started, %entry], [true, %stopped.all]
  %rounds = load i32, ptr @round
  %rounds.next = add i32 %rounds, 1
  store i32 %rounds.next, ptr @round
  store i1 false, ptr @is_shuffling
  br label %loop
loop:
  %i = phi i32 [0, %round], [%i.next, %stopped]
  %previous = phi ptr [null, %round], [%stop, %stopped]
  %lane = call i32 @in_order(i32 %i, i32 %lanes, i1 %backwards)
  store i32 %lane, ptr @lane
  %t = add i32 %first, %lane
  store i32 %t, ptr @toucher
  %x = urem i32 %t, %across
  %y = udiv i32 %t, %across
  store i32 %x, ptr @registers
  store i32 %y, ptr getelementptr(i32, ptr @registers, i32 1)
  %frames = load ptr, ptr @frames
  %frame = getelementptr [{_FRAME} x i8], ptr %frames, i32 %t
  %slot = getelementptr ptr, ptr @next, i32 %t
  br i1 %resuming, label %again, label %start
start:
  %started = call ptr @thread(ptr %frame, ptr %parameters)
  br label %stopped
again:
  %function = load ptr, ptr %slot
  %resumed = call ptr %function(ptr %frame, i1 false)
  br label %stopped
stopped:
  %stop = phi ptr [%started, %start], [%resumed, %again]
  store ptr %stop, ptr %slot
  call void @agree(i32 %i, ptr %stop, ptr %previous)
  %i.next = add i32 %i, 1
  %more = icmp ult i32 %i.next, %lanes
  br i1 %more, label %loop, label %stopped.all
stopped.all:
  %is.shuffling = load i1, ptr @is_shuffling
  %faults = load i32, ptr @faults
  %is.fine = icmp eq i32 %faults, 0
  %goes.on = and i1 %is.shuffling, %is.fine
  br i1 %goes.on, label %round, label %done
done:
  ret ptr %stop
}}

define void @run_block(ptr %parameters, i32 %count, i32 %across, i32 %reverse) {{
entry:
  %backwards = icmp ne i32 %reverse, 0
  %padded = add i32 %count, 31
  %warps = udiv i32 %padded, 32
  br label %phase
phase:
  %has.started = phi i1 [false, %entry], [true, %stopped.all]
  %phases = load i32, ptr @phase
  %phases.next = add i32 %phases, 1
  store i32 %phases.next, ptr @phase
  br label %loop
loop:
  %i = phi i32 [0, %phase], [%i.next, %loop]
  %previous = phi ptr [null, %phase], [%stop, %loop]
  %warp = call i32 @in_order(i32 %i, i32 %warps, i1 %backwards)
  %first = mul i32 %warp, 32
  %left = sub i32 %count, %first
  %lanes = call i32 @llvm.umin.i32(i32 %left, i32 32)
  %stop = call ptr @run_warp(
      ptr %parameters, i32 %first, i32 %lanes, i32 %across, i1 %backwards, i1 %has.started)
  call void @agree(i32 %i, ptr %stop, ptr %previous)
  %i.next = add i32 %i, 1
  %more = icmp ult i32 %i.next, %warps
  br i1 %more, label %loop, label %stopped.all
stopped.all:
  %is.waiting = icmp ne ptr %stop, null
  %faults = load i32, ptr @faults
  %is.fine = icmp eq i32 %faults, 0
  %goes.on = and i1 %is.waiting, %is.fine
  br i1 %goes.on, label %phase, label %done
done:
  ret void
}}
"""


def _machine():
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_default_triple().create_target_machine(
        cpu=llvm.get_host_cpu_name(),
        features=llvm.get_host_cpu_features().flatten(),
        opt=0,
        jit=True,
    )


def compile_for_host(modules):
    """What stands for a cubin: a line about the launch, and an object file. The entry is first."""
    machine, entry = _machine(), re.search(r'define void @"(\w+)"', modules[0])[1]
    module = llvm.parse_assembly(_for_host(modules[0]))
    threads = int(re.search(r'"maxntidx", i32 (\d+)', modules[0])[1])
    sizes = [_PARAMETER_SIZES[str(each.type)] for each in module.get_function(entry).arguments]
    (body,) = {each.name for each in module.functions} - {entry, "check_alignment"}
    module.link_in(_linked(tuple(modules[1:]), body), preserve=True)
    module.link_in(llvm.parse_assembly(_thread(module.get_function(entry))))
    module = _as_coroutine(module, machine)
    module.link_in(llvm.parse_assembly(_SCHEDULER))
    return json.dumps([threads, sizes]).encode() + b"\n" + machine.emit_object(module)


class HostKernel:
    """A kernel's code, and the cells through which it learns its position and its shared memory."""

    def __init__(self, image):
        header, _, code = image.partition(b"\n")
        self.most_threads, self._sizes = json.loads(header)
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()
        address = self._engine.get_global_value_address
        self.registers = (ctypes.c_int32 * len(REGISTERS)).from_address(address("registers"))
        self.faults = ctypes.c_int32.from_address(address("faults"))
        self.shared = ctypes.c_void_p.from_address(address("shared"))
        self.shared_bytes = ctypes.c_int64.from_address(address("shared_bytes"))
        frames = ctypes.c_void_p.from_address(address("frames"))
        frames.value = ctypes.addressof(ctypes.c_char.from_buffer(_FRAMES))
        signature = ctypes.PYFUNCTYPE(None, ctypes.c_void_p, *[ctypes.c_int32] * 3)
        self.run_block = signature(self._engine.get_function_address("run_block"))

    def keep(self, address):
        """A copy of a launch's parameters, which the driver makes before it returns."""
        pointers = (ctypes.c_void_p * len(self._sizes)).from_address(address)
        pairs = zip(pointers, self._sizes, strict=True)
        return (ctypes.c_char_p * len(pointers))(*[ctypes.string_at(*pair) for pair in pairs])


@cache
def _linked(modules, body):
    """A kernel's `body` with all that it calls. Its variants share this, and most of the work."""
    module, *others = map(llvm.parse_assembly, [*map(_for_host, modules), _support()])
    for other in others:
        module.link_in(other)
    _inline_into(body, module, _machine())
    return module


def _for_host(text):
    text = re.sub(r"^(target |!|@\"?llvm\.used).*|, !\S+ !\d+$", "", text, flags=re.M)
    # The GPU fuses a product with a sum wherever it may, so let this processor do so too.
    text = re.sub(r"= (fmul|fadd|fsub) ", r"= \1 contract ", text)
    text = text.replace('@"llvm.nvvm.barrier0"()', _BARRIER).replace("llvm.nvvm.", "nvvm.")
    text = re.sub(r'asm\s+(?:sideeffect\s+)?"([\w.]+) [^"]*", "[^"]*"\s*', r"@ptx.\1", text)
    for name in set(re.findall(r"@ptx\.([\w.]+)", text)):
        text += "\ndeclare {} @ptx.{name}({})".format(*_INSTRUCTIONS[name], name=name)

    # Check vector accesses, and bytes that are about to be taken as anything larger.
    check = "call void @check_alignment(ptr {}, i64 {})\n"
    text = re.sub(
        r'^(.* (?:load|store) <.*)\* (%"[^"]+"), align (\d+)$',
        check.format(r"\2", r"\3") + r"\1* \2, align 1",
        text,
        flags=re.M,
    )
    text = re.sub(
        rf'^.* bitcast i8\* (%"[^"]+") to ({"|".join(_SIZES)})\*$',
        lambda cast: check.format(cast[1], _SIZES[cast[2]]) + cast[0],
        text,
        flags=re.M,
    )

    # Reach shared memory through a pointer, so that it can lie between guard pages.
    text = re.sub(r'^@"shared" = .*', "@shared = external global ptr", text, flags=re.M)
    text = re.sub(r'bitcast .* @"shared" to .*', "load ptr, ptr @shared", text)
    text = text.replace(" addrspace(3)", "").replace("addrspacecast", "bitcast")
    return text + "\ndeclare void @check_alignment(ptr, i64)"


def _support():
    """The GPU's instructions and registers."""
    lines = [_RUNTIME, _CHECK_ALIGNMENT]
    for name, (result, parameters, body) in _INSTRUCTIONS.items():
        ending = "ret void" if result == "void" else f"ret {result} %r"
        lines.append(f"define {result} @ptx.{name}({parameters}) alwaysinline {{{body} {ending}}}")
    for index, name in enumerate(REGISTERS):
        lines.append(
            f"define i32 @nvvm.read.ptx.sreg.{name}() alwaysinline {{"
            f"%r = load i32, ptr getelementptr(i32, ptr @registers, i32 {index}) ret i32 %r}}"
        )
    return "\n".join(lines)


def _thread(kernel):
    """A function that reads a kernel's parameters as a launch does, and calls it."""
    types = [str(argument.type) for argument in kernel.arguments]
    lines = ["declare void @begin(ptr)", "declare void @end()"]
    lines += ["@faults = external global i32", _CHECK_ALIGNMENT]  # For the entry's own pointers.
    lines.append(f'declare void @"{kernel.name}"({", ".join(types)})')
    lines.append("define ptr @thread(ptr %frame, ptr %parameters) { call void @begin(ptr %frame)")
    for i, kind in enumerate(types):
        lines.append(f"%slot{i} = getelementptr ptr, ptr %parameters, i32 {i}")
        lines.append(f"%at{i} = load ptr, ptr %slot{i} %value{i} = load {kind}, ptr %at{i}")
    values = ", ".join(f"{kind} %value{i}" for i, kind in enumerate(types))
    lines.append(
        f'call void @"{kernel.name}"({values}) alwaysinline call void @end() ret ptr null }}'
    )
    return "\n".join(lines)


def _inline_into(name, module, machine):
    module.get_function(name).linkage = "external"
    for number, function in enumerate(module.functions):
        if not function.is_declaration and function.name != name:
            # Labels are named after inlined functions, and LLVM cuts long ones until they clash.
            function.linkage, function.name = "internal", f"inner{number}"
    _optimise(module, machine, 1)


def _as_coroutine(module, machine):
    """Inline everything into the thread, where barriers can then become suspensions."""
    _inline_into("thread", module, machine)
    ended = "void" if llvm.llvm_version_info[0] >= 22 else "i1"
    header = "define ptr @thread(ptr %frame, ptr %parameters) presplitcoroutine {"
    text = re.sub(r"define .* @thread\(.*", header, str(module).replace("tail call", "call"))
    text = host_races.watch_accesses(text)
    for marker, replacement in {
        "call void @begin(ptr %frame)": (
            f"%id = call token @llvm.coro.id.retcon(i32 {_FRAME}, i32 64, ptr %frame, "
            "ptr @continuation, ptr @malloc, ptr @free)\n"
            "%handle = call ptr @llvm.coro.begin(token %id, ptr null)"
        ),
        "call void @end()": f"call {ended} @llvm.coro.end(ptr %handle, i1 false, token none)",
    }.items():
        text = text.replace(marker, replacement)
    first, *rest = re.split(r"call void @barrier\(\).*", text)
    suspend = "%unwind{} = call i1 (...) @llvm.coro.suspend.retcon.i1()"
    text = first + "".join(suspend.format(i) + part for i, part in enumerate(rest))
    for declaration in ("ptr @continuation(ptr, i1)", "ptr @malloc(i64)", "void @free(ptr)"):
        if f"declare {declaration}" not in text:
            text += f"\ndeclare {declaration}"

    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = llvm.get_process_triple(), str(machine.target_data)
    module.verify()
    _optimise(module, machine, 0)  # Any more could make two suspensions out of one barrier.
    missing = [f.name for f in module.functions if f.name.startswith(("nvvm.", "__nv_"))]
    assert not missing, f"the host has no stand-in for {missing}"
    return module


def _optimise(module, machine, level):
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(level))
    builder.getModulePassManager().run(module, builder)
