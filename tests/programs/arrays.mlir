// Ops without regions, and constants in each spelling.
module @arrays attributes {mhlo.num_partitions = 1 : i32} {
  func.func public @main(%x: tensor<4x6xf32> {tf.aliasing_output = 0 : i32}, %i: tensor<i32> {jax.buffer_donor = false},
                         %image: tensor<2x8x8x4xf32>, %kernel: tensor<3x3x2x6xf32>,
                         %key: tensor<2xui64> {jax.buffer_donor = true}) -> tensor<4x6xf32> {
    %zero = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %floats = stablehlo.constant dense<[1.5, -2.5e-1, 0x7F800000]> : tensor<3xf32>
    %halves = stablehlo.constant dense<"0x803F00C0"> : tensor<2xbf16>
    %all = stablehlo.constant dense<true> : tensor<5xi1>
    %first = stablehlo.constant dense<[true, false, false]> : tensor<3xi1>
    %bits = stablehlo.constant dense<[true, false, true, true, false, false, false, false, true]> : tensor<9xi1>
    %nibbles = stablehlo.constant dense<[-8, 7, -1]> : tensor<3xi4>
    %wide = stablehlo.constant dense<[[18446744073709551615], [1]]> : tensor<2x1xui64>
    %pairs = stablehlo.constant dense<[(1.0, 2.0), (3.0, -4.0)]> : tensor<2xcomplex<f64>>
    %empty = stablehlo.constant dense<> : tensor<0x3xi8>

    %0 = stablehlo.exponential %x : tensor<4x6xf32>
    %1 = stablehlo.compare LT, %0, %x, TOTALORDER : (tensor<4x6xf32>, tensor<4x6xf32>) -> tensor<4x6xi1>
    %2 = stablehlo.select %1, %0, %x : tensor<4x6xi1>, tensor<4x6xf32>
    %3 = stablehlo.clamp %zero, %2, %x : (tensor<f32>, tensor<4x6xf32>, tensor<4x6xf32>) -> tensor<4x6xf32>
    %4 = stablehlo.reduce_precision %3, format = e5m10 : tensor<4x6xf32>
    %5 = stablehlo.transpose %4, dims = [1, 0] : (tensor<4x6xf32>) -> tensor<6x4xf32>
    %6 = stablehlo.dot %x, %5, precision = [HIGH, DEFAULT] : (tensor<4x6xf32>, tensor<6x4xf32>) -> tensor<4x4xf32>
    %7 = stablehlo.dot_general %x, %x, batching_dims = [0] x [0], contracting_dims = [1] x [1]
        : (tensor<4x6xf32>, tensor<4x6xf32>) -> tensor<4xf32>
    %8 = stablehlo.slice %x [1:3, 0:5:2] : (tensor<4x6xf32>) -> tensor<2x3xf32>
    %9 = stablehlo.pad %8, %zero, low = [1, -1], high = [0, 2], interior = [1, 0]
        : (tensor<2x3xf32>, tensor<f32>) -> tensor<4x4xf32>
    %10 = stablehlo.concatenate %9, %x, dim = 1 : (tensor<4x4xf32>, tensor<4x6xf32>) -> tensor<4x10xf32>
    %11 = stablehlo.reverse %10, dims = [1] : tensor<4x10xf32>
    %12 = stablehlo.dynamic_slice %11, %i, %i, sizes = [2, 2]
        : (tensor<4x10xf32>, tensor<i32>, tensor<i32>) -> tensor<2x2xf32>
    %13 = stablehlo.dynamic_update_slice %x, %12, %i, %i
        : (tensor<4x6xf32>, tensor<2x2xf32>, tensor<i32>, tensor<i32>) -> tensor<4x6xf32>
    %14 = stablehlo.iota dim = 0 : tensor<3x1xi32>
    %15 = "stablehlo.gather"(%x, %14) <{slice_sizes = array<i64: 1, 6>, dimension_numbers = #stablehlo.gather<
        offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>}>
        : (tensor<4x6xf32>, tensor<3x1xi32>) -> tensor<3x6xf32>
    %16 = stablehlo.broadcast %7, sizes = [2] : (tensor<4xf32>) -> tensor<2x4xf32>
    %17 = stablehlo.broadcast_in_dim %7, dims = [0] : (tensor<4xf32>) -> tensor<4x2xf32>
    %18 = stablehlo.bitcast_convert %17 : (tensor<4x2xf32>) -> tensor<4x2xui32>
    %20 = stablehlo.convolution(%image, %kernel) dim_numbers = [b, 0, 1, f]x[1, 0, i, o]->[b, f, 0, 1],
        window = {stride = [2, 1], pad = [[1, 1], [0, -1]], reverse = [true, false]}
        {batch_group_count = 1 : i64, feature_group_count = 2 : i64}
        : (tensor<2x8x8x4xf32>, tensor<3x3x2x6xf32>) -> tensor<2x6x4x5xf32>
    %21 = stablehlo.fft %x, type = RFFT, length = [6] : (tensor<4x6xf32>) -> tensor<4x4xcomplex<f32>>
    %22 = stablehlo.cholesky %6, lower = true : tensor<4x4xf32>
    %23 = "stablehlo.triangular_solve"(%22, %x) <{left_side = true, lower = true, unit_diagonal = false,
        transpose_a = #stablehlo<transpose ADJOINT>}> : (tensor<4x4xf32>, tensor<4x6xf32>) -> tensor<4x6xf32>
    %state, %random = stablehlo.rng_bit_generator %key, algorithm = PHILOX
        : (tensor<2xui64>) -> (tensor<2xui64>, tensor<3xui32>)
    %24 = stablehlo.get_dimension_size %x, dim = 1 : (tensor<4x6xf32>) -> tensor<i32>
    %25 = stablehlo.replica_id : tensor<ui32>
    return %23 : tensor<4x6xf32>
  }
}
