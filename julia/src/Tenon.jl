"""
Arrays on a GPU, through Tenon's C library. `TenonArray(a)` uploads an array and `Array(x)` downloads one.

An operation describes its operands as a tree of layouts, which is the key of a cached program. To build that program,
the tracer follows Julia's own code for each elementwise function down to its intrinsics. All compiling is done in C.
"""
module Tenon

# The host's work is bookkeeping on values of every type, so time spent optimising it would never be repaid.
Base.Experimental.@compiler_options optimize=0 max_methods=1

using Base.Broadcast: Broadcast, AbstractArrayStyle, Broadcasted
using LinearAlgebra
using Random: Random
using Serialization: Serialization, AbstractSerializer, deserialize, serialize

export TenonArray, TenonVector, TenonMatrix, @allowscalar
public TenonError, TraceError, KernelException, allowscalar, unsafe_free!, synchronize, trim_memory, statistics
public devices, device, device!, device_info
public zeros, ones, fill, rand, randn, seed!, fft, ifft, fft!, ifft!, rfft, irfft

include("library.jl")
include("storage.jl")
include("array.jl")

include("builder.jl")
include("tracer.jl")
include("primitives.jl")
include("layouts.jl")
include("launch.jl")

include("indexing.jl")
include("broadcast.jl")
include("reductions.jl")
include("ops.jl")

Base.generating_output() && include("precompile.jl")

end
