"`adapt(TenonArray, x)` moves every array within `x` to the device."
module TenonAdaptExt

using Adapt: Adapt
using Tenon: TenonArray

# An array that is all in its type, such as a range, needs no memory anywhere.
Adapt.adapt_storage(A::Type{<:TenonArray}, x::AbstractArray) = isbits(x) ? x : convert(A, x)

end
