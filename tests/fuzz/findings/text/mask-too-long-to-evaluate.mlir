module @jit_attend attributes {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} {
  func.func public @main(%arg0: tensor<67108865x64xbf16>, %arg1: tensor<67108865x64xbf16>, %arg2: tensor<67108865x64xbf16>) -> (tensor<67108865x64xbf16> {jax.result_info = "result"}) {
    %0 = stablehlo.iota dim = 0 : tensor<67108865x67108865xi32>
    %c = stablehlo.constant dense<0> : tensor<i32>
    %1 = stablehlo.broadcast_in_dim %c, dims = [] : (tensor<i32>) -> tensor<67108865x67108865xi32>
    %2 = stablehlo.add %0, %1 : tensor<67108865x67108865xi32>
    %3 = stablehlo.iota dim = 1 : tensor<67108865x67108865xi32>
    %4 = stablehlo.compare GE, %2, %3, SIGNED : (tensor<67108865x67108865xi32>, tensor<67108865x67108865xi32>) -> tensor<67108865x67108865xi1>
    %5 = stablehlo.transpose %arg1, dims = [1, 0] : (tensor<67108865x64xbf16>) -> tensor<64x67108865xbf16>
    %6 = stablehlo.dot_general %arg0, %5, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<67108865x64xbf16>, tensor<64x67108865xbf16>) -> tensor<67108865x67108865xbf16>
    %cst = stablehlo.constant dense<0xFF800000> : tensor<f32>
    %7 = call @_where(%4, %6, %cst) : (tensor<67108865x67108865xi1>, tensor<67108865x67108865xbf16>, tensor<f32>) -> tensor<67108865x67108865xbf16>
    %cst_0 = stablehlo.constant dense<0xFF80> : tensor<bf16>
    %8 = stablehlo.reduce(%7 init: %cst_0) applies stablehlo.maximum across dimensions = [1] : (tensor<67108865x67108865xbf16>, tensor<bf16>) -> tensor<67108865xbf16>
    %cst_1 = stablehlo.constant dense<0xFF80> : tensor<bf16>
    %9 = stablehlo.broadcast_in_dim %cst_1, dims = [] : (tensor<bf16>) -> tensor<67108865xbf16>
    %10 = stablehlo.maximum %9, %8 : tensor<67108865xbf16>
    %11 = stablehlo.broadcast_in_dim %10, dims = [0] : (tensor<67108865xbf16>) -> tensor<67108865x1xbf16>
    %12 = stablehlo.broadcast_in_dim %11, dims = [0, 1] : (tensor<67108865x1xbf16>) -> tensor<67108865x67108865xbf16>
    %13 = stablehlo.subtract %7, %12 : tensor<67108865x67108865xbf16>
    %14 = stablehlo.exponential %13 : tensor<67108865x67108865xbf16>
    %15 = stablehlo.convert %14 : (tensor<67108865x67108865xbf16>) -> tensor<67108865x67108865xf32>
    %cst_2 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %16 = stablehlo.reduce(%15 init: %cst_2) applies stablehlo.add across dimensions = [1] : (tensor<67108865x67108865xf32>, tensor<f32>) -> tensor<67108865xf32>
    %17 = stablehlo.broadcast_in_dim %16, dims = [0] : (tensor<67108865xf32>) -> tensor<67108865x1xf32>
    %18 = stablehlo.convert %17 : (tensor<67108865x1xf32>) -> tensor<67108865x1xbf16>
    %19 = stablehlo.broadcast_in_dim %18, dims = [0, 1] : (tensor<67108865x1xbf16>) -> tensor<67108865x67108865xbf16>
    %20 = stablehlo.divide %14, %19 : tensor<67108865x67108865xbf16>
    %21 = stablehlo.dot_general %20, %arg2, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<67108865x67108865xbf16>, tensor<67108865x64xbf16>) -> tensor<67108865x64xbf16>
    return %21 : tensor<67108865x64xbf16>
  }
  func.func private @_where(%arg0: tensor<67108865x67108865xi1>, %arg1: tensor<67108865x67108865xbf16>, %arg2: tensor<f32>) -> tensor<67108865x67108865xbf16> {
    %0 = stablehlo.convert %arg2 : (tensor<f32>) -> tensor<bf16>
    %1 = stablehlo.broadcast_in_dim %0, dims = [] : (tensor<bf16>) -> tensor<67108865x67108865xbf16>
    %2 = stablehlo.select %arg0, %arg1, %1 : tensor<67108865x67108865xi1>, tensor<67108865x67108865xbf16>
    return %2 : tensor<67108865x67108865xbf16>
  }
}
