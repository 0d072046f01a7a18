func.func @main(%image: tensor<2x9x9x4xf32>, %filters: tensor<2x2x4x3xf32>) -> tensor<2x1x1x3xf32> {
  %0 = stablehlo.convolution(%image, %filters) dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f],
      window = {stride = [4194304, 281474976710656]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64}
      : (tensor<2x9x9x4xf32>, tensor<2x2x4x3xf32>) -> tensor<2x1x1x3xf32>
  return %0 : tensor<2x1x1x3xf32>
}
