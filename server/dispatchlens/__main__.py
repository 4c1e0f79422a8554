from dispatchlens.cli.main import main

raise SystemExit(main())
