from keras_msf.cli.main import main

main()
