// A padded 3x3 convolution.
func.func @main(%images: tensor<2x13x11x16xf32>, %filters: tensor<3x3x16x40xf32>) -> tensor<2x13x11x40xf32> {
  %y = stablehlo.convolution(%images, %filters) dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f],
      window = {pad = [[1, 1], [1, 1]]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64}
      : (tensor<2x13x11x16xf32>, tensor<3x3x16x40xf32>) -> tensor<2x13x11x40xf32>
  return %y : tensor<2x13x11x40xf32>
}
