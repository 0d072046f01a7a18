# Usage: julia --project=julia julia/test/gpuarrays.jl CHECKOUT [GROUP...]
# Needs Adapt and GPUArraysCore on the load path.
#
# Runs the test suite in a checkout of GPUArrays.jl on TenonArray, and prints how many tests of each group pass. A GROUP
# is a part of a name. JULIA_TENON_TEST_TYPES may list the element types, as in "Float32, Complex{Int16}".
#
# The suite expects a subtype of its AbstractGPUArray, with kernels from KernelAbstractions. So it is loaded with
# TenonArray under that name, and without the test sets that launch such kernels or use GPUArrays' own storage.
module Suite

using Adapt, GPUArraysCore, LinearAlgebra, Random, Tenon, Test

const AbstractGPUArray = TenonArray

module GPUArrays
using Tenon
const AbstractGPUArray = TenonArray
struct RNG{A} end
RNG{TenonArray}() = Tenon.RNG()
end

const OWN_FILES = ["alloc_cache.jl", "jld2ext.jl", "sparse.jl"]
const OWN_SETS = ["storage", "ntuple test", "cartesian iteration", "Custom kernel from Julia function"]

is_call(x, name::String) = Meta.isexpr(x, :macrocall) && x.args[1] === Symbol(name)
mentions(x, name::Symbol) = x === name || x isa Expr && any(arg -> mentions(arg, name), x.args)

function pruned(x)
    x isa Expr || return x
    (is_call(x, "@kernel") || is_call(x, "@testset") && x.args[3] in OWN_SETS) && return nothing
    Meta.isexpr(x, :using) && any(name -> mentions(x, name), (:GPUArrays, :KernelAbstractions, :JLD2)) && return nothing
    Meta.isexpr(x, :(=)) && mentions(x.args[1], :KernelAbstractions) && return nothing
    if Meta.isexpr(x, :call) && x.args[1] === :include
        path = joinpath(ARGS[1], "test", x.args[2])
        return basename(path) in OWN_FILES ? nothing : :(Base.include(pruned, Suite, $path))
    end
    # These pick GPUArrays' method by its signature. The call itself is what a TenonArray has.
    is_invoke = Meta.isexpr(x, :call) && x.args[1] === :invoke && x.args[2] isa Symbol
    is_invoke && return Expr(:call, x.args[2], x.args[4:end]...)
    return Expr(x.head, map(pruned, x.args)...)
end

const source = Meta.parseall(read(joinpath(ARGS[1], "test", "testsuite.jl"), String))
foreach(x -> Core.eval(Suite, pruned(x)), only(filter(x -> Meta.isexpr(x, :module), source.args)).args[3].args)

end

using Tenon, Test

function run_group(name::String, eltypes::Tuple)
    set = Test.DefaultTestSet(name)
    Test.push_testset(set)
    @testset "$name" Suite.tests[name](TenonArray; eltypes)
    Test.pop_testset()
    counts = Test.get_test_counts(set)
    return counts.cumulative_passes, counts.cumulative_passes + counts.cumulative_fails + counts.cumulative_errors
end

let passed = 0, total = 0, types = get(ENV, "JULIA_TENON_TEST_TYPES", "")
    eltypes = isempty(types) ? Suite.supported_eltypes() : eval(Meta.parse("($types,)"))
    for name in sort!(collect(keys(Suite.tests)))
        length(ARGS) == 1 || any(part -> occursin(part, name), ARGS[2:end]) || continue
        seconds = @elapsed good, all = run_group(name, eltypes)
        println("$name: $good of $all pass, in $(round(Int, seconds)) s")
        flush(stdout)
        passed, total = passed + good, total + all
    end
    println("In all, $passed of $total pass: $(round(100passed / total; digits=1))%")
    exit(passed < 0.95total)
end
