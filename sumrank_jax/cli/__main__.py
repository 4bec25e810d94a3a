from sumrank_jax.cli import main

raise SystemExit(main())
