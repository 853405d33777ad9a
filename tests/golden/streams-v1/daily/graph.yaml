append: true
