// What only recent versions can hold: a mesh of one device, composites, algorithms and promoted reductions.
module @extensions {
  sdy.mesh @mesh = <["x"=1]>
  func.func private @identity(%v: tensor<4x4xf32>) -> tensor<4x4xf32> {
    return %v : tensor<4x4xf32>
  }
  func.func private @zeros(%v: tensor<4x4xf32>) -> (tensor<4x2xf32>, tensor<4x2xi32>) {
    %0 = stablehlo.constant dense<0.0> : tensor<4x2xf32>
    %1 = stablehlo.constant dense<0> : tensor<4x2xi32>
    return %0, %1 : tensor<4x2xf32>, tensor<4x2xi32>
  }
  func.func @main(%x: tensor<4x4xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>}, %small: tensor<3xi8>)
      -> tensor<4x2xf32> {
    %0 = sdy.sharding_constraint %x <@mesh, [{"x"}, {?}]> : tensor<4x4xf32>
    %1 = sdy.manual_computation(%0) in_shardings=[<@mesh, [{"x"}, {}]>] out_shardings=[<@mesh, [{"x"}, {}]>]
        manual_axes={"x"} (%local: tensor<4x4xf32>) {
      %10 = stablehlo.tanh %local : tensor<4x4xf32>
      sdy.return %10 : tensor<4x4xf32>
    } : (tensor<4x4xf32>) -> tensor<4x4xf32>
    %2 = stablehlo.custom_call @Sharding(%1) {mhlo.sharding = "{replicated}"} : (tensor<4x4xf32>) -> tensor<4x4xf32>
    %3 = stablehlo.composite "chlo.erf" %2 {decomposition = @identity} : (tensor<4x4xf32>) -> tensor<4x4xf32>
    %4 = stablehlo.composite "user.identity" %3 {decomposition = @identity} : (tensor<4x4xf32>) -> tensor<4x4xf32>
    %5 = stablehlo.dot_general %4, %x, contracting_dims = [1] x [0], algorithm = <lhs_precision_type = tf32,
        rhs_precision_type = tf32, accumulation_type = f32, lhs_component_count = 1, rhs_component_count = 1,
        num_primitive_operations = 1, allow_imprecise_accumulation = false>
        : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
    %6 = stablehlo.dot_general %5, %x, contracting_dims = [1] x [0], algorithm = <lhs_precision_type = bf16,
        rhs_precision_type = bf16, accumulation_type = f32, lhs_component_count = 1, rhs_component_count = 1,
        num_primitive_operations = 6, allow_imprecise_accumulation = false>
        : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
    %7:2 = stablehlo.composite "chlo.top_k" %6 {composite_attributes = {k = 2 : i64}, decomposition = @zeros}
        : (tensor<4x4xf32>) -> (tensor<4x2xf32>, tensor<4x2xi32>)
    %zero = stablehlo.constant dense<0> : tensor<i8>
    %8 = stablehlo.reduce(%small init: %zero) across dimensions = [0] : (tensor<3xi8>, tensor<i8>) -> tensor<i32>
     reducer(%a: tensor<i32>, %b: tensor<i32>) {
      %10 = stablehlo.add %a, %b : tensor<i32>
      stablehlo.return %10 : tensor<i32>
    }
    return %7#0 : tensor<4x2xf32>
  }
}
