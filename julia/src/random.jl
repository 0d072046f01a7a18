# Random numbers, from Philox-4x32-10. Each call takes the next of a generator's streams.
#
# An element is drawn by tracing Random's own `rand(rng, T)`, for an `rng` whose bits are tensors. So a type that has a
# sampler of its own works too.

"""
    RNG([seed])

A generator on the current device. It can be an argument of a compiled function.
"""
struct RNG <: AbstractRNG
    state::TenonVector{UInt64} # the seed, a counter that starts at 0 in each stream, and the number of the stream
end

RNG(seed::Integer=Base.rand(Random.RandomDevice(), UInt64)) = RNG(TenonArray(UInt64[seed%UInt64, 0, 0]))
Base.copy(rng::RNG) = RNG(copy(rng.state))
Random.seed!(rng::RNG, seed::Integer) = (copyto!(rng.state, UInt64[seed%UInt64, 0, 0]); rng)

const GENERATORS = Dict{Int,RNG}()
const SEED = Ref{Union{Nothing,UInt64}}(nothing)
const DRAWING = Base.Semaphore(1) # not a lock, for the reason that TURN gives

# The generator of a device is real even if a function that is being compiled is the first to need it.
function default_rng(on::Int)
    return Base.acquire(DRAWING) do
        get!(GENERATORS, on) do
            state = first_state(something(SEED[], Base.rand(Random.RandomDevice(), UInt64)), on)
            task_local_storage(() -> RNG(upload(state, on)), :tenon_tape, nothing)
        end
    end
end

first_state(seed::UInt64, on::Int) = UInt64[seed, 0, UInt64(on)<<48]

"Makes the random numbers that follow repeatable."
function seed!(seed::Integer)
    Base.acquire(DRAWING) do
        SEED[] = seed % UInt64
        foreach(((on, rng),) -> copyto!(rng.state, first_state(SEED[], on)), GENERATORS)
    end
    return nothing
end

# One element's view of a stream.

mutable struct BitSource
    state::Value
    const dims::Vector{Int}
end

function next_bits!(source::BitSource, type::DataType)
    results = Expected[(UInt64, [3]), (type, source.dims)]
    attributes = "rng_algorithm = #stablehlo<rng_algorithm PHILOX>"
    source.state, drawn = add_op(source.state.builder, "rng_bit_generator", [source.state], results, attributes)
    return drawn
end

struct ElementRNG <: AbstractRNG
    source::BitSource
end

for T in (Bool, Base.BitInteger64_types...)
    Bits = sizeof(T) == 8 ? UInt64 : UInt32
    @eval Random.rand(rng::ElementRNG, ::Random.SamplerType{$T}) = device_bits(rng.source, $Bits) % $T
end

for (T, Bits) in ((Float16, UInt32), (Float32, UInt32), (Float64, UInt64))
    digits, Wide = precision(T), promote_type(T, Float32)
    @eval begin
        Random.rand(rng::ElementRNG, ::Random.SamplerTrivial{Random.CloseOpen01{$T}}) =
            $T(Base.rand(rng, $Bits) >> $(8sizeof(Bits) - digits)) * $(T(2.0^-digits))
        # The odd multiples of eps / 2 between -1 and 1, so neither end is reached.
        Random.randn(rng::ElementRNG, ::Type{$T}) =
            $T($(Wide(√2)) * device_op("chlo.erf_inv", 2Base.rand(rng, $Wide) - 1 + $(eps(Wide) / 2)))
        Random.randexp(rng::ElementRNG, ::Type{$T}) = $T(-log1p(-Base.rand(rng, $Wide)))
    end
end

# From 0 up to `count`, or any number if that is 0. It scales a fraction of 128 bits, so its bias is under 2^-64.
function draw_below(rng::ElementRNG, count::UInt64)
    high, low = Base.rand(rng, UInt64), Base.rand(rng, UInt64)
    middle = high * count + high_product(low, count)
    return ifelse(iszero(count), high, high_product(high, count) + (middle < high * count))
end

sampler(::Type{T}) where {T} = rng -> Base.rand(rng, T)

function sampler(range::AbstractUnitRange{T}) where {T<:Integer}
    start, count = first(range), last(range) % UInt64 - first(range) % UInt64 + 1
    return rng -> (start % UInt64 + draw_below(rng, count)) % T
end

sampler(items::Union{AbstractArray,Tuple}) = rng -> items[draw_below(rng, length(items) % UInt64) % Int + 1]

"`draw(rng)` for each element."
struct Drawn <: Layout
    dims::Dims
    draw::Any
    state::Layout
end

function elements(t::Tracer, x::Drawn)
    source = BitSource(flattened(load(t, x.state)), dims_of(x))
    return call(t, Any[traced(t, x.draw), Record(ElementRNG, Any[source])])
end

function draw!(draw, rng::RNG, x::OnDevice)
    Base.acquire(DRAWING) do
        assign!(inputs -> Drawn(size(x), describe(inputs, draw), layout(inputs, rng.state)), x)
        rng.state .= ((word, i) -> word + (i == 3)).(rng.state, coordinates(rng.state, 1))
    end
    return x
end

# A generator on the host picks the stream. A compiled function could ask it only once.
function draw!(draw, rng::AbstractRNG, x::OnDevice)
    if is_recording()
        rng === Random.default_rng() && return draw!(draw, default_rng(device(x)), x)
        throw(TraceError("draws from a $(typeof(rng)), and so the same numbers at every call; use a Tenon.RNG", []))
    end
    return draw!(draw, RNG(upload([Base.rand(rng, UInt64), UInt64(0), Base.rand(rng, UInt64)], device(x))), x)
end

function draw_from!(rng::AbstractRNG, x::OnDevice, what)
    what isa Type || !isempty(what) || throw(ArgumentError("cannot draw from an empty collection"))
    return draw!(sampler(what isa Union{Type,Tuple,AbstractRange} ? what : dense(upload(what, device(x)))), rng, x)
end

drawn_type(what) = what isa Type ? what : eltype(what)

for What in (Any, Type)
    @eval Random.rand!(rng::AbstractRNG, x::OnDevice, what::$What) = draw_from!(rng, x, what)
    @eval Random.rand!(x::OnDevice, what::$What) = draw_from!(default_rng(device(x)), x, what)
    @eval Random.rand(rng::RNG, what::$What, dims::Dims) =
        draw_from!(rng, similar(rng.state, drawn_type(what), dims), what)
end

Random.rand!(x::OnDevice) = Random.rand!(x, eltype(x))

for name in (:randn, :randexp)
    name! = Symbol(name, :!)
    @eval begin
        function Random.$name!(rng::AbstractRNG, x::OnDevice)
            T = eltype(x)
            real(T) <: Base.IEEEFloat || throw(MethodError(Random.$name, (rng, T)))
            return draw!(Base.Fix2(Random.$name, T), rng, x)
        end
        Random.$name!(x::OnDevice) = Random.$name!(default_rng(device(x)), x)
        Random.$name(rng::RNG, ::Type{T}, dims::Dims) where {T} = Random.$name!(rng, similar(rng.state, T, dims))
        Random.$name(rng::RNG, ::Type{T}, n::Integer, rest::Integer...) where {T} =
            Random.$name(rng, T, Dims((n, rest...)))
        Random.$name(rng::RNG, dims::Dims) = Random.$name(rng, Float64, dims)
        Random.$name(rng::RNG, n::Integer, rest::Integer...) = Random.$name(rng, Float64, n, rest...)
    end
end

# Orders, by sorting random keys.

shuffled(rng::AbstractRNG, x::OnDevice, items::AbstractArray) =
    copy_into!(x, nothing, dense(lazily_sorted(Random.rand!(rng, similar(x, UInt64, length(x))), items)), size(x))

for X in (OnDevice, TenonArray{Bool})
    @eval Random.shuffle!(rng::AbstractRNG, x::$X) = shuffled(rng, x, vec(x))
end

Random.shuffle!(x::OnDevice) = Random.shuffle!(default_rng(device(x)), x)
Random.shuffle(x::OnDevice) = Random.shuffle!(TenonArray(x))
Random.randperm!(rng::AbstractRNG, x::TenonArray{<:Integer}) = shuffled(rng, x, eachindex(x))
Random.randperm!(x::TenonArray{<:Integer}) = Random.randperm!(default_rng(device(x)), x)
Random.randperm(rng::RNG, n::T) where {T<:Integer} = Random.randperm!(rng, similar(rng.state, T, n))

"As `Base.rand` with a size, on the device. The default type is `Float32`."
rand(what::Union{Type,AbstractArray}, dims...) = Random.rand!(TenonArray{drawn_type(what)}(undef, dims...), what)
rand(dims...) = rand(Float32, dims...)

"As `Base.randn` with a size, on the device. The default type is `Float32`."
randn(::Type{T}, dims...) where {T} = Random.randn!(TenonArray{T}(undef, dims...))
randn(dims...) = randn(Float32, dims...)
