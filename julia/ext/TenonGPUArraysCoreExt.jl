"GPUArraysCore's `@allowscalar` and `allowscalar` hold for a TenonArray too."
module TenonGPUArraysCoreExt

using GPUArraysCore: GPUArraysCore
using Tenon: Tenon

function is_allowed()
    setting = get(task_local_storage(), :ScalarIndexing, GPUArraysCore.requested_scalar_indexing[])
    return setting === GPUArraysCore.ScalarAllowed
end

# Two exports of one name are not ambiguous if they are the same thing, so Tenon's macro becomes GPUArraysCore's. No
# module may be changed while another is precompiled, so a package that uses both must say which it means.
function __init__()
    push!(Tenon.SCALAR_PERMITS, is_allowed)
    Base.generating_output() || Core.eval(Tenon, :(const var"@allowscalar" = $(GPUArraysCore.var"@allowscalar")))
    return nothing
end

end
