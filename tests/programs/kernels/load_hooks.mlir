// Matmuls with load hooks: quantised weights on the right, and gathered rows on the left.
func.func @main(%x: tensor<16x512xbf16>, %w: tensor<512x1024xi8>, %scales: tensor<1024xbf16>,
                %table: tensor<4096x128xf16>, %rows: tensor<8192x1xi32>, %v: tensor<128x128xf16>)
    -> (tensor<16x1024xbf16>, tensor<8192x128xf16>) {
  %values = stablehlo.convert %w : (tensor<512x1024xi8>) -> tensor<512x1024xbf16>
  %factors = stablehlo.broadcast_in_dim %scales, dims = [1] : (tensor<1024xbf16>) -> tensor<512x1024xbf16>
  %wide = stablehlo.multiply %values, %factors : tensor<512x1024xbf16>
  %layer = stablehlo.dot_general %x, %wide, contracting_dims = [1] x [0]
      : (tensor<16x512xbf16>, tensor<512x1024xbf16>) -> tensor<16x1024xbf16>

  %gathered = "stablehlo.gather"(%table, %rows) {
      dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0],
                                            index_vector_dim = 1>,
      slice_sizes = array<i64: 1, 128>} : (tensor<4096x128xf16>, tensor<8192x1xi32>) -> tensor<8192x128xf16>
  %messages = stablehlo.dot_general %gathered, %v, contracting_dims = [1] x [0]
      : (tensor<8192x128xf16>, tensor<128x128xf16>) -> tensor<8192x128xf16>

  return %layer, %messages : tensor<16x1024xbf16>, tensor<8192x128xf16>
}
