module @jit_qr attributes {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} {
  func.func public @main(%arg0: tensor<2251799813685247x1xf32>) -> (tensor<144115188075855873x1xf32> {jax.result_info = "result.Q"}, tensor<1x1xf32> {jax.result_info = "result.R"}) {
    %0:2 = call @qr(%arg0) : (tensor<2251799813685247x1xf32>) -> (tensor<2251799813685247x1xf32>, tensor<1x1xf32>)
    return %0#0, %0#1 : tensor<2251799813685247x1xf32>, tensor<1x1xf32>
  }
  func.func private @qr(%arg0: tensor<2251799813685247x1xf32>) -> (tensor<2251799813685247x1xf32>, tensor<1x1xf32>) {
    %0:2 = stablehlo.custom_call @Qr(%arg0) {backend_config = ""} : (tensor<2251799813685247x1xf32>) -> (tensor<2251799813685247x1xf32>, tensor<1xf32>)
    %1 = stablehlo.custom_call @ProductOfElementaryHouseholderReflectors(%0#0, %0#1) {backend_config = ""} : (tensor<2251799813685247x1xf32>, tensor<1xf32>) -> tensor<2251799813685247x1xf32>
    %2 = stablehlo.slice %0#0 [0:1, 0:1] : (tensor<2251799813685247x1xf32>) -> tensor<1x1xf32>
    %3 = stablehlo.iota dim = 0 : tensor<1x1xi8>
    %c = stablehlo.constant dense<-1> : tensor<i8>
    %4 = stablehlo.broadcast_in_dim %c, dims = [] : (tensor<i8>) -> tensor<1x1xi8>
    %5 = stablehlo.add %3, %4 : tensor<1x1xi8>
    %6 = stablehlo.iota dim = 1 : tensor<1x1xi8>
    %7 = stablehlo.compare GE, %5, %6, SIGNED : (tensor<1x1xi8>, tensor<1x1xi8>) -> tensor<1x1xi1>
    %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %8 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<1x1xf32>
    %9 = stablehlo.select %7, %8, %2 : tensor<1x1xi1>, tensor<1x1xf32>
    return %1, %9 : tensor<2251799813685247x1xf32>, tensor<1x1xf32>
  }
}
