// Ops with regions, values that those capture, calls, tuples and tokens.
func.func private @twice(%v: tensor<6xf32>) -> tuple<tensor<6xf32>, tuple<tensor<6xf32>>> {
  %0 = stablehlo.add %v, %v : tensor<6xf32>
  %1 = stablehlo.tuple %0 : tuple<tensor<6xf32>>
  %2 = stablehlo.tuple %v, %1 : tuple<tensor<6xf32>, tuple<tensor<6xf32>>>
  return %2 : tuple<tensor<6xf32>, tuple<tensor<6xf32>>>
}

func.func @main(%x: tensor<6xf32>, %n: tensor<i32>, %p: tensor<i1>, %at: tensor<2xi32>)
    -> (tensor<6xf32>, !stablehlo.token) {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %pair = call @twice(%x) : (tensor<6xf32>) -> tuple<tensor<6xf32>, tuple<tensor<6xf32>>>
  %inner = stablehlo.get_tuple_element %pair[1] : (tuple<tensor<6xf32>, tuple<tensor<6xf32>>>) -> tuple<tensor<6xf32>>
  %y = stablehlo.get_tuple_element %inner[0] : (tuple<tensor<6xf32>>) -> tensor<6xf32>
  %loop:2 = stablehlo.while(%i = %one, %v = %x) : tensor<i32>, tensor<6xf32>
  cond {
    %0 = stablehlo.compare LT, %i, %n, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %0 : tensor<i1>
  } do {
    %0 = stablehlo.add %i, %one : tensor<i32>
    %1 = "stablehlo.if"(%p) ({
      %2 = stablehlo.multiply %v, %y : tensor<6xf32>
      stablehlo.return %2 : tensor<6xf32>
    }, {
      stablehlo.return %x : tensor<6xf32>
    }) : (tensor<i1>) -> tensor<6xf32>
    stablehlo.return %0, %1 : tensor<i32>, tensor<6xf32>
  }
  %sum = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [0]
      : (tensor<6xf32>, tensor<f32>) -> tensor<f32>
  %places = stablehlo.iota dim = 0 : tensor<6xi32>
  %best:2 = stablehlo.reduce(%x init: %zero), (%places init: %one) across dimensions = [0]
      : (tensor<6xf32>, tensor<6xi32>, tensor<f32>, tensor<i32>) -> (tensor<f32>, tensor<i32>)
   reducer(%a: tensor<f32>, %b: tensor<f32>) (%j: tensor<i32>, %k: tensor<i32>) {
    %0 = stablehlo.compare GT, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
    %1 = stablehlo.maximum %a, %b : tensor<f32>
    %2 = stablehlo.select %0, %j, %k : tensor<i1>, tensor<i32>
    stablehlo.return %1, %2 : tensor<f32>, tensor<i32>
  }
  %pooled = "stablehlo.reduce_window"(%x, %zero) <{window_dimensions = array<i64: 5>}> ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %0 = stablehlo.maximum %a, %b : tensor<f32>
    stablehlo.return %0 : tensor<f32>
  }) : (tensor<6xf32>, tensor<f32>) -> tensor<2xf32>
  %spread = "stablehlo.select_and_scatter"(%x, %pooled, %zero) <{window_dimensions = array<i64: 5>}> ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %0 = stablehlo.compare GE, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %0 : tensor<i1>
  }, {
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %0 = stablehlo.add %a, %b : tensor<f32>
    stablehlo.return %0 : tensor<f32>
  }) : (tensor<6xf32>, tensor<2xf32>, tensor<f32>) -> tensor<6xf32>
  %set = "stablehlo.scatter"(%x, %at, %pooled) <{scatter_dimension_numbers = #stablehlo.scatter<
      inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}> ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    stablehlo.return %b : tensor<f32>
  }) : (tensor<6xf32>, tensor<2xi32>, tensor<2xf32>) -> tensor<6xf32>
  %sorted = "stablehlo.sort"(%loop#1) ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %0 = stablehlo.compare LT, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %0 : tensor<i1>
  }) : (tensor<6xf32>) -> tensor<6xf32>
  %mapped = "stablehlo.map"(%sorted) <{dimensions = array<i64: 0>}> ({
  ^bb0(%a: tensor<f32>):
    %0 = stablehlo.maximum %a, %zero : tensor<f32>
    stablehlo.return %0 : tensor<f32>
  }) : (tensor<6xf32>) -> tensor<6xf32>
  %token = stablehlo.after_all : !stablehlo.token
  %held:2 = stablehlo.optimization_barrier %mapped, %token : tensor<6xf32>, !stablehlo.token
  return %held#0, %held#1 : tensor<6xf32>, !stablehlo.token
}
