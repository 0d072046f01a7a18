// Colliding stores: an atomic add, an add that only Hopper has, a swap of a byte, and two arrays stored by one thread.
func.func @main(%at: tensor<500x1xi32>, %f32: tensor<500xf32>, %bf16: tensor<500xbf16>, %i8: tensor<500xi8>)
    -> (tensor<500xf32>, tensor<500xbf16>, tensor<500xi8>, tensor<500xf32>) {
  %f32_out = "stablehlo.scatter"(%f32, %at, %f32) ({
  ^bb0(%old: tensor<f32>, %new: tensor<f32>):
    %both = stablehlo.add %old, %new : tensor<f32>
    stablehlo.return %both : tensor<f32>
  }) {scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0], scatter_dims_to_operand_dims = [0],
                                                     index_vector_dim = 1>}
      : (tensor<500xf32>, tensor<500x1xi32>, tensor<500xf32>)
      -> (tensor<500xf32>)

  %bf16_out = "stablehlo.scatter"(%bf16, %at, %bf16) ({
  ^bb0(%old: tensor<bf16>, %new: tensor<bf16>):
    %both = stablehlo.add %old, %new : tensor<bf16>
    stablehlo.return %both : tensor<bf16>
  }) {scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0], scatter_dims_to_operand_dims = [0],
                                                     index_vector_dim = 1>}
      : (tensor<500xbf16>, tensor<500x1xi32>, tensor<500xbf16>)
      -> (tensor<500xbf16>)

  %i8_out = "stablehlo.scatter"(%i8, %at, %i8) ({
  ^bb0(%old: tensor<i8>, %new: tensor<i8>):
    %both = stablehlo.maximum %old, %new : tensor<i8>
    stablehlo.return %both : tensor<i8>
  }) {scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0], scatter_dims_to_operand_dims = [0],
                                                     index_vector_dim = 1>}
      : (tensor<500xi8>, tensor<500x1xi32>, tensor<500xi8>)
      -> (tensor<500xi8>)

  %pair_out:2 = "stablehlo.scatter"(%f32, %i8, %at, %f32, %i8) ({
  ^bb0(%old0: tensor<f32>, %old1: tensor<i8>, %new0: tensor<f32>, %new1: tensor<i8>):
    %both0 = stablehlo.multiply %old0, %new0 : tensor<f32>
    %both1 = stablehlo.multiply %old1, %new1 : tensor<i8>
    stablehlo.return %both0, %both1 : tensor<f32>, tensor<i8>
  }) {scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0], scatter_dims_to_operand_dims = [0],
                                                     index_vector_dim = 1>}
      : (tensor<500xf32>, tensor<500xi8>, tensor<500x1xi32>, tensor<500xf32>, tensor<500xi8>)
      -> (tensor<500xf32>, tensor<500xi8>)

  return %f32_out, %bf16_out, %i8_out, %pair_out#0 : tensor<500xf32>, tensor<500xbf16>, tensor<500xi8>, tensor<500xf32>
}
