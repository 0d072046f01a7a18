# Statistics. Its own code checks the arguments and does the rest; these are the parts of it that take single elements.

function Statistics._mean(f, x::OnDevice, dims=:)
    isempty(x) && return sum(f, x; dims) / 0
    count = dims isa Colon ? length(x) : prod(d -> size(x, d), unique(dims); init=1)
    return copy(lazily(/, lazily_reduced(+, lazily(v -> f(v) / 1, x), dims), count))
end

function Statistics.centralize_sumabs2!(to::OnDevice, x::OnDevice, means::AbstractArray)
    all(d -> size(means, d) == size(to, d), 1:max(ndims(to), ndims(means))) ||
        throw(DimensionMismatch("the means have the size $(size(means)), and the result $(size(to))"))
    return Base.mapreducedim!(abs2, +, fill!(to, 0), lazily(-, together(x, means)...))
end

Statistics.sqrt!(x::OnDevice) = x .= sqrt.(x)

Statistics.covzm(x::DeviceMatrix, dim::Int=1; corrected::Bool=true) =
    Statistics.unscaled_covzm(x, dim) ./ (size(x, dim) - corrected)

for (X, Y) in ((DeviceMatrix, DeviceMatrix), (DeviceMatrix, DeviceVector), (DeviceVector, DeviceMatrix))
    @eval Statistics.covzm(x::$X, y::$Y, dim::Int=1; corrected::Bool=true) =
        Statistics.unscaled_covzm(x, y, dim) ./ (Statistics._getnobs(x, y, dim) - corrected)
end

correlation(covariance::Number, a::Number, b::Number) = Statistics.clampcor(covariance / (a * b))

function Statistics.corzm(x::DeviceMatrix, dim::Int=1)
    c = Statistics.unscaled_covzm(x, dim)
    deviations = sqrt.(real.(diag(c)))
    return c .= ifelse.(heights(c) .== 0, one(eltype(c)), correlation.(c, deviations, deviations'))
end

for (X, Y) in ((OnDevice, OnDevice), (OnDevice, Number), (Number, OnDevice))
    @eval function Statistics.cov2cor!(c::TenonMatrix, a::$X, b::$Y)
        return c .= correlation.(c, a isa Number ? a : vec(a), b isa Number ? b : reshape(b, 1, :))
    end
end

function Statistics.corm(x::DeviceVector, x_mean, y::DeviceVector, y_mean)
    length(x) == length(y) || throw(DimensionMismatch("the lengths $(length(x)) and $(length(y)) differ"))
    isempty(x) && throw(ArgumentError("correlation is only defined for vectors that are not empty"))
    a, b = x .- x_mean, y .- y_mean
    return correlation.(dot(b, a), norm(a), norm(b))
end

# Medians and quantiles. A NaN sorts last.

function medians(sorted::TenonArray, dim::Int)
    n = size(sorted, dim)
    n > 0 || throw(ArgumentError("the median of an empty array is undefined"))
    low, high, last = (selectdim(sorted, dim, i:i) for i in ((n + 1) ÷ 2, n ÷ 2 + 1, n))
    return lazily((a, b, z) -> isnan(z) ? Statistics.middle(z) : Statistics.middle(a, b), low, high, last)
end

Statistics.median!(x::DeviceVector) = picked(copy(medians(dense(sort!(x)), 1)), 1)
Statistics._median(x::OnDevice, ::Colon) = picked(copy(medians(sort(vec(x)), 1)), 1)

function Statistics._median(x::OnDevice, dims)
    kept, merged = kept_size(x, dims), intersect(1:ndims(x), dims)
    columns = reshape(permutedims(x, [merged; setdiff(1:ndims(x), merged)]), prod(size(x)[merged]), prod(kept))
    return reshape(copy(medians(sort!(columns; dims=1), 1)), kept)
end

# The host picks the neighbours of each quantile, which depend only on the length.
function quantiles(x::OnDevice, p, is_sorted::Bool, alpha::Real, beta::Real)
    isempty(x) && throw(ArgumentError("empty data vector"))
    require(!any(isnan, x), ArgumentError("quantiles are undefined in presence of NaNs"))
    sorted, n = is_sorted ? vec(x) : sort(vec(x)), length(x)
    places = Statistics.quantile(1.0:n, Float64[p...]; sorted=true, alpha, beta)
    below = floor.(Int, places)
    shares = upload(float(promote_type(eltype(x), eltype(p))).(places .- below), device(x))
    results = between.(view(sorted, below), view(sorted, min.(below .+ 1, n)), shares)
    return p isa AbstractArray ? reshape(results, size(p)) : p isa Real ? picked(results, 1) :
           ntuple(i -> picked(results, i), length(p))
end

function between(a::Real, b::Real, share::AbstractFloat)
    low, high = oftype(share, a), oftype(share, b)
    (iszero(share) || a == b) && return low
    return isfinite(high - low) ? low + share * (high - low) : (1 - share) * low + share * high
end

Statistics.quantile(x::OnDevice, p; sorted::Bool=false, alpha::Real=1.0, beta::Real=alpha) =
    quantiles(x, p, sorted, alpha, beta)
Statistics.quantile(x::DeviceVector, p; sorted::Bool=false, alpha::Real=1.0, beta::Real=alpha) =
    quantiles(x, p, sorted, alpha, beta)
