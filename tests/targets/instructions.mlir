// What an old card or an old compiler has no instruction for: atomic adds of f64 and of vectors, f16 arithmetic, and
// products of two kinds of bytes.
func.func @main(%at: tensor<4096x1xi32>, %f64: tensor<4096xf64>, %f32: tensor<4096x1024xf32>,
                %bf16: tensor<4096x1024xbf16>, %f16: tensor<4096xf16>, %u8: tensor<64x128xui8>, %i8: tensor<64x128xi8>,
                %e4m3: tensor<64x128xf8E4M3FN>, %e5m2: tensor<64x128xf8E5M2>)
    -> (tensor<4096xf64>, tensor<4096x1024xf32>, tensor<4096x1024xbf16>, tensor<4096xf16>,
        tensor<64x64xi32>, tensor<64x64xf32>) {
  %f64_out = "stablehlo.scatter"(%f64, %at, %f64) ({
  ^bb0(%old: tensor<f64>, %new: tensor<f64>):
    %both = stablehlo.add %old, %new : tensor<f64>
    stablehlo.return %both : tensor<f64>
  }) {scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0],
                                                     scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}
      : (tensor<4096xf64>, tensor<4096x1xi32>, tensor<4096xf64>) -> tensor<4096xf64>

  %f32_out = "stablehlo.scatter"(%f32, %at, %f32) ({
  ^bb0(%old: tensor<f32>, %new: tensor<f32>):
    %both = stablehlo.add %old, %new : tensor<f32>
    stablehlo.return %both : tensor<f32>
  }) {scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1], inserted_window_dims = [0],
                                                     scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}
      : (tensor<4096x1024xf32>, tensor<4096x1xi32>, tensor<4096x1024xf32>) -> tensor<4096x1024xf32>

  %bf16_out = "stablehlo.scatter"(%bf16, %at, %bf16) ({
  ^bb0(%old: tensor<bf16>, %new: tensor<bf16>):
    %both = stablehlo.add %old, %new : tensor<bf16>
    stablehlo.return %both : tensor<bf16>
  }) {scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1], inserted_window_dims = [0],
                                                     scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}
      : (tensor<4096x1024xbf16>, tensor<4096x1xi32>, tensor<4096x1024xbf16>) -> tensor<4096x1024xbf16>

  %square = stablehlo.multiply %f16, %f16 : tensor<4096xf16>
  %sum = stablehlo.add %square, %f16 : tensor<4096xf16>
  %difference = stablehlo.subtract %sum, %square : tensor<4096xf16>

  %whole = stablehlo.dot_general %u8, %i8, contracting_dims = [1] x [1]
      : (tensor<64x128xui8>, tensor<64x128xi8>) -> tensor<64x64xi32>

  %coarse = stablehlo.dot_general %e4m3, %e5m2, contracting_dims = [1] x [1]
      : (tensor<64x128xf8E4M3FN>, tensor<64x128xf8E5M2>) -> tensor<64x64xf32>

  return %f64_out, %f32_out, %bf16_out, %difference, %whole, %coarse
      : tensor<4096xf64>, tensor<4096x1024xf32>, tensor<4096x1024xbf16>, tensor<4096xf16>,
        tensor<64x64xi32>, tensor<64x64xf32>
}
