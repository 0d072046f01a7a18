# Eigenvalues and singular values.

const DeviceHermitian = Union{Hermitian{<:Any,<:TenonMatrix},Symmetric{<:Real,<:TenonMatrix}}

# The values in rising order, and the vectors if they are wanted.
function hermitian_spectrum(a::DeviceHermitian, wants_vectors::Bool)
    check_finite(a)
    settings = a.uplo == 'L' ? "1,1,0,0" : "0,1,0,0"
    return apply(a.data) do x
        vectors, values = factorised("Eigh", x, Expected[(x.type, x.dims), (real(x.type), x.dims[1:1])], settings)
        wants_vectors ? [values, vectors] : [values]
    end
end

function general_spectrum(a::TenonMatrix, wants_vectors::Bool, permute::Bool, scale::Bool)
    permute && scale || throw(ArgumentError("Tenon always balances a matrix, so `permute` and `scale` must be true"))
    LinearAlgebra.checksquare(a)
    check_finite(a)
    results = apply(a) do x
        types = Expected[(complex(x.type), x.dims[1:1]), (complex(x.type), x.dims)]
        factorised("TenonEig", x, types[1:1+wants_vectors])
    end
    any(isnan, results[1]) && throw(LAPACKException(1))
    return eltype(a) <: Real && isreal(results[1]) ? map(real, results) : results
end

function in_order(sortby::Union{Nothing,Function}, values::TenonVector, vectors::TenonMatrix)
    isnothing(sortby) && return Eigen(values, vectors)
    order = sortperm(values; by=sortby)
    return Eigen(values[order], vectors[:, order])
end

in_order(sortby::Union{Nothing,Function}, values::TenonVector) = isnothing(sortby) ? values : sort!(values; by=sortby)

for (f, wants_vectors) in ((:eigen!, true), (:eigvals!, false))
    @eval begin
        LinearAlgebra.$f(a::DeviceHermitian; alg=nothing, sortby=nothing) =
            in_order(sortby, hermitian_spectrum(a, $wants_vectors)...)

        function LinearAlgebra.$f(a::DeviceHermitian, kept::UnitRange)
            results = hermitian_spectrum(a, $wants_vectors)
            return in_order(nothing, (dense(selectdim(x, ndims(x), kept)) for x in results)...)
        end

        function LinearAlgebra.$f(a::TenonMatrix; permute::Bool=true, scale::Bool=true, sortby=LinearAlgebra.eigsortby)
            ishermitian(a) && return LinearAlgebra.$f(Hermitian(a); sortby)
            return in_order(sortby, general_spectrum(a, $wants_vectors, permute, scale)...)
        end
    end
end

LinearAlgebra._eigen(a::DeviceMatrix; options...) =
    eigen!(dense(lazily_converted(LinearAlgebra.eigtype(eltype(a)), a)); options...)

for A in SELF_ADJOINT
    @eval LinearAlgebra.eigmax(a::$A) = maximum(eigvals(a))
    @eval LinearAlgebra.eigmin(a::$A) = minimum(eigvals(a))
end

# Singular values.

function LinearAlgebra.svd!(a::Union{TenonVector,TenonMatrix}; full::Bool=false, alg=nothing)
    check_finite(a)
    s, u, vt = apply(reshape(a, size(a, 1), size(a, 2))) do x
        (m, n), k = x.dims, minimum(x.dims)
        u_dims, vt_dims = full ? ([m, m], [n, n]) : ([m, k], [k, n])
        factorised("TenonSvd", x, Expected[(real(x.type), [k]), (x.type, u_dims), (x.type, vt_dims)])
    end
    return SVD(u, s, vt)
end

function LinearAlgebra.svdvals!(a::TenonMatrix)
    check_finite(a)
    return only(apply(x -> factorised("TenonSvd", x, Expected[(real(x.type), [minimum(x.dims)])]), a))
end

# The shortest of the best solutions. Values under `slack` rounding errors of the largest count as zero.
function least_squares(f::SVD, b::AbstractVecOrMat, slack::Int)
    k = length(f.S)
    k == 0 && return fill!(similar(b, promote_type(eltype(f), eltype(b)), (size(f, 2), size(b)[2:end]...)), 0)
    divided(v, s, largest) = s > slack * eps(typeof(s)) * largest ? v / s : zero(v / s)
    return view(f.Vt, 1:k, :)' * divided.(view(f.U, :, 1:k)' * b, f.S, view(f.S, 1:1))
end

function LinearAlgebra.ldiv!(f::SVD{T,<:Any,TenonMatrix{T}}, b::AbstractVecOrMat) where {T}
    m, n = size(f)
    selectdim(b, 1, 1:n) .= least_squares(f, selectdim(b, 1, 1:m), 1)
    return b
end

function Base.inv(f::SVD{T,<:Any,TenonMatrix{T}}) where {T}
    LinearAlgebra.checksquare(f)
    check_nonsingular(f.S)
    return f.Vt' * (f.S .\ f.U')
end

LinearAlgebra.svdvals(x::DeviceVector) = svdvals(reshape(x, :, 1))

function LinearAlgebra.rank(a::DeviceMatrix; atol::Real=0.0,
                            rtol::Real=minimum(size(a)) * eps(real(float(eltype(a)))) * iszero(atol))
    isempty(a) && return 0
    s = svdvals(a)
    least, share = eltype(s)(atol), eltype(s)(rtol)
    return count(s .> max.(least, share .* view(s, 1:1)))
end

function LinearAlgebra.nullspace(a::DeviceMatrix; options...)
    isempty(a) && return identity_like(a, float(eltype(a)), (size(a, 2), size(a, 2)))
    return dense(view(svd(a; full=true).Vt, rank(a; options...)+1:size(a, 2), :)')
end
