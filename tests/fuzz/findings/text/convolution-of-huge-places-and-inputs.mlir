func.func @main(%image: tensor<8x28x28x274877906944xf16>, %filters: tensor<3x3x274877906944x128xf16>)
    -> tensor<8x68719476764x28x128xf16> {
  %0 = stablehlo.convolution(%image, %filters) dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f],
      window = {pad = [[1, 68719476737], [1, 1]]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64}
      : (tensor<8x28x28x274877906944xf16>, tensor<3x3x274877906944x128xf16>) -> tensor<8x68719476764x28x128xf16>
  return %0 : tensor<8x68719476764x28x128xf16>
}
