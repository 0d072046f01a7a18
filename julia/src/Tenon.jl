"""
Arrays on a GPU, through Tenon's C library. `TenonArray(a)` uploads an array and `Array(x)` downloads one.

An operation describes its operands as a tree of layouts, which is the key of a cached program. To build that program,
the tracer follows Julia's own code for each elementwise function down to its intrinsics. All compiling is done in C.
`@compile` records the operations of a whole function, and builds one program of them.
"""
module Tenon

# The host's work is bookkeeping on values of every type, so time spent optimising it would never be repaid.
Base.Experimental.@compiler_options optimize=0 max_methods=1

using Base.Broadcast: Broadcast, AbstractArrayStyle, Broadcasted
using LinearAlgebra
using Random: Random, AbstractRNG
using Serialization: Serialization, AbstractSerializer, deserialize, serialize
using Statistics: Statistics

export TenonArray, TenonVector, TenonMatrix, @allowscalar, @compile
public TenonError, TraceError, KernelException, allowscalar, unsafe_free!, synchronize, trim_memory, statistics
public devices, device, device!, device_info, compile, Scalar, @trace
public zeros, ones, fill, rand, randn, seed!, RNG, fft, ifft, fft!, ifft!, rfft, irfft

include("library.jl")
include("storage.jl")
include("array.jl")

include("builder.jl")
include("tracer.jl")
include("primitives.jl")
include("layouts.jl")
include("launch.jl")
include("broadcast.jl")
include("scalar.jl")

include("tape.jl")
include("loops.jl")
include("compile.jl")

include("indexing.jl")
include("copies.jl")
include("reductions.jl")
include("sorting.jl")
include("statistics.jl")
include("structured.jl")
include("products.jl")
include("norms.jl")
include("solvers.jl")
include("spectra.jl")
include("fft.jl")
include("random.jl")

Base.generating_output() && include("precompile.jl")

end
