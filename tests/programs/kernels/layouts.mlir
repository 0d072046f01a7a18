// Products of bytes, unaligned operands, and the tf32 gradient of a convolution's filters.
func.func @main(%i: tensor<64x128xi8>, %f: tensor<64x128xf8E4M3FN>, %odd: tensor<67x67xbf16>,
                %image: tensor<8x8x8x32xf32>)
    -> (tensor<64x64xi32>, tensor<64x64xf32>, tensor<67x67xbf16>, tensor<3x3x32x32xf32>) {
  %whole = stablehlo.dot_general %i, %i, contracting_dims = [1] x [1]
      : (tensor<64x128xi8>, tensor<64x128xi8>) -> tensor<64x64xi32>

  %coarse = stablehlo.dot_general %f, %f, contracting_dims = [1] x [1]
      : (tensor<64x128xf8E4M3FN>, tensor<64x128xf8E4M3FN>) -> tensor<64x64xf32>

  %square = stablehlo.dot_general %odd, %odd, contracting_dims = [1] x [0]
      : (tensor<67x67xbf16>, tensor<67x67xbf16>) -> tensor<67x67xbf16>

  %filters = stablehlo.convolution(%image, %image) dim_numbers = [f, 0, 1, b]x[i, 0, 1, o]->[0, 1, b, f],
      window = {pad = [[1, 1], [1, 1]]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64}
      : (tensor<8x8x8x32xf32>, tensor<8x8x8x32xf32>) -> tensor<3x3x32x32xf32>

  return %whole, %coarse, %square, %filters
      : tensor<64x64xi32>, tensor<64x64xf32>, tensor<67x67xbf16>, tensor<3x3x32x32xf32>
}
