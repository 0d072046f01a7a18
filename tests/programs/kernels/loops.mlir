// Flat kernels: one small enough to be generic, vectors of mixed widths, 64-bit indices, a transpose and a gather.
func.func @main(%small: tensor<37x5xf64>, %half: tensor<1024x1024xbf16>, %bytes: tensor<1024x1024xi8>,
                %huge: tensor<3000000000xf8E4M3FN>, %square: tensor<2048x1000xf16>, %rows: tensor<3000x1xi32>)
    -> (tensor<37x5xf64>, tensor<1024x1024xbf16>, tensor<3000000000xf8E4M3FN>, tensor<1000x2048xf16>,
        tensor<3000x1000xf16>) {
  %logistic = stablehlo.logistic %small : tensor<37x5xf64>
  %power = stablehlo.power %logistic, %small : tensor<37x5xf64>

  %wide = stablehlo.convert %bytes : (tensor<1024x1024xi8>) -> tensor<1024x1024xbf16>
  %sum = stablehlo.add %half, %wide : tensor<1024x1024xbf16>
  %tanh = stablehlo.tanh %sum : tensor<1024x1024xbf16>
  %product = stablehlo.multiply %tanh, %half : tensor<1024x1024xbf16>

  %negated = stablehlo.negate %huge : tensor<3000000000xf8E4M3FN>

  %squared = stablehlo.multiply %square, %square : tensor<2048x1000xf16>
  %turned = stablehlo.transpose %squared, dims = [1, 0] : (tensor<2048x1000xf16>) -> tensor<1000x2048xf16>

  %taken = "stablehlo.gather"(%square, %rows) {
    dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0],
                                          index_vector_dim = 1>,
    slice_sizes = array<i64: 1, 1000>
  } : (tensor<2048x1000xf16>, tensor<3000x1xi32>) -> tensor<3000x1000xf16>

  return %power, %product, %negated, %turned, %taken : tensor<37x5xf64>, tensor<1024x1024xbf16>,
      tensor<3000000000xf8E4M3FN>, tensor<1000x2048xf16>, tensor<3000x1000xf16>
}
